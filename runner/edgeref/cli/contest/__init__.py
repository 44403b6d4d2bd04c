"""`edgeref contest`: the organiser's commands. Each works whether or not the server is running."""

from collections.abc import Callable

import typer

from edgeref.cli.contest import accounts, calibrate, records, rulings, setting_up

app = typer.Typer(help="Set up and steer a contest.", no_args_is_help=True)

_PANELS: dict[str, list[Callable[..., None]]] = {
    "Setting up": [setting_up.init, setting_up.check, setting_up.set_reference, setting_up.set_image],
    "Teams and tokens": [
        *(accounts.add_team, accounts.revoke_team, accounts.set_hub_accounts),
        *(accounts.add_organiser, accounts.revoke_organiser, accounts.new_token),
    ],
    "Rulings": [
        *(rulings.pause, rulings.resume, rulings.extend, rulings.reveal),
        *(rulings.disqualify, rulings.reinstate, rulings.rejudge, rulings.rescore),
    ],
    "Records": [records.status, records.show, records.export, records.prune, records.backup, records.restore],
    "Fleet": [accounts.add_worker, accounts.revoke_worker],
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_command)
app.command("calibrate", rich_help_panel="Fleet")(calibrate.command)

from typing import Annotated

import typer

from edgeref.cli import output
from edgeref.cli.options import DeviceOption, JsonOption


def command(
    device: DeviceOption = "cpu",
    build: Annotated[bool, typer.Option(help="Build the device's image if it is missing.")] = True,
    as_json: JsonOption = False,
) -> None:
    """Check that this machine can run a device's submissions, and say how to mend what it cannot."""
    from edgeref.devices.profiles import load_device
    from edgeref.doctor import examine

    diagnosis = examine(load_device(device), output.progress(), build=build)
    if as_json:
        output.print_json(diagnosis.model_dump(mode="json"))
    else:
        rows = [("CHECK", "STATUS", "DETAIL")]
        for check in diagnosis.checks:
            rows += [
                (check.name, check.status, check.detail),
                *([("", "", check.remedy)] if check.remedy else []),
            ]
        output.print_table(rows)
        print(f"\nThis machine {'can' if diagnosis.healthy else 'cannot'} run {diagnosis.device}.")
    raise typer.Exit(diagnosis.exit_status)

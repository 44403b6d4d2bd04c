from pathlib import Path
from typing import Annotated

import typer

from edgeref.cli import output
from edgeref.cli.options import ChallengeOption, JsonOption, OutOption, SetOption


def command(
    challenge: ChallengeOption,
    truth: Annotated[Path, typer.Option(help="The truth, or a data folder.", show_default=False)],
    outputs: Annotated[Path, typer.Option(help="A folder, a file or a zip.", show_default=False)],
    time: Annotated[
        float | None,
        typer.Option(metavar="TOTAL_SECONDS", help="The inference time on the contest's device."),
    ] = None,
    out: OutOption = None,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score finished outputs. Nothing runs."""
    from edgeref.challenges.settings import parse_assignments
    from edgeref.referee import score

    settings = parse_assignments(assignments or ())
    result = score(
        challenge, truth, outputs, time_s=time, settings=settings, out=out, progress=output.progress()
    )
    output.finish(result, as_json, out)

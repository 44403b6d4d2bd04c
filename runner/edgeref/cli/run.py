from pathlib import Path
from typing import Annotated, Literal

import typer

from edgeref.cli import output
from edgeref.cli.options import (
    ChallengeOption,
    DeviceOption,
    ExecutorOption,
    JsonOption,
    OutOption,
    SetOption,
    SubmissionArgument,
)


def command(
    submission: SubmissionArgument,
    challenge: ChallengeOption,
    data: Annotated[
        Path, typer.Option(metavar="DIR", help="A folder with input/ and truth/.", show_default=False)
    ],
    device: DeviceOption = "cpu",
    executor: ExecutorOption = None,
    out: OutOption = None,
    time_limit: Annotated[float | None, typer.Option(metavar="SECONDS", help="For each execution.")] = None,
    memory_limit: Annotated[int | None, typer.Option(metavar="MB", help="In place of the device's.")] = None,
    output_limit: Annotated[int | None, typer.Option(metavar="MB", help="For each execution.")] = None,
    clock: Annotated[
        Literal["reported", "measured"], typer.Option(help="Rank on the printed time, or on the host's own.")
    ] = "reported",
    repeat: Annotated[int, typer.Option(metavar="N", help="Run N times and use the median time.")] = 1,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a submission in the sandbox, and score it."""
    from edgeref.challenges.settings import parse_assignments
    from edgeref.referee import run

    result = run(
        submission,
        challenge,
        data,
        device=device,
        executor=executor,
        out=out,
        settings=parse_assignments(assignments or ()),
        time_limit_s=time_limit,
        memory_mb=memory_limit,
        output_mb=output_limit,
        clock=clock,
        repeat=repeat,
        progress=output.progress(),
    )
    output.finish(result, as_json, out)

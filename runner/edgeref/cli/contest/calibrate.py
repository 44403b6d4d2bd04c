"""edgeref contest calibrate"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgeref.cli import output
from edgeref.cli.contest.arguments import Folder, TrackOption, opened
from edgeref.cli.options import JsonOption

if TYPE_CHECKING:
    from edgeref.contest.fleet.calibration import Calibration


def command(
    folder: Folder,
    track: TrackOption = None,
    runs: Annotated[int, typer.Option(min=1, max=100, help="How many on each board.")] = 3,
    solution: Annotated[Path | None, typer.Option(help="Run this in place of the reference.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run the reference solution on every board of a running fleet, and show the spread."""
    with opened(folder) as contest:
        from edgeref.contest.fleet.calibration import calibrate

        calibration = calibrate(contest, contest.track(track), runs, solution, output.progress())
    if as_json:
        output.print_json(calibration.model_dump(mode="json"))
    else:
        _print(calibration)
    raise typer.Exit(1 if any(board.problem for board in calibration.boards) else 0)


def _print(calibration: Calibration) -> None:
    rows: list[tuple[str, ...]] = [("Board", "Runs", "Median", "Fastest", "Slowest", "Accuracy")]
    for board in calibration.boards:
        times = (f"{1000 * s:.4g} ms" if s else "-" for s in (board.median_s, board.min_s, board.max_s))
        accuracy = "-" if board.accuracy is None else f"{board.accuracy:.6g}"
        rows.append((board.worker, str(board.runs), *times, accuracy))
    output.print_table(rows)
    print(f"\nTimes are for one item, on the {calibration.clock} clock.")
    if calibration.spread is not None:
        print(f"The slowest board takes {calibration.spread:.1%} longer than the fastest.")
    if calibration.noise is not None:
        print(f"One board's own runs differ by up to {calibration.noise:.1%}.")
    for board in calibration.boards:
        if board.problem:
            output.note(f"{board.worker}: {board.problem}")

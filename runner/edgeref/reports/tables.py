"""The tables that HTML, Markdown and JUnit have in common, as plain text."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgeref.contract.result import Bar, Result
from edgeref.reports.numerals import duration, number, percent, span


@dataclass(frozen=True)
class Table:
    """The first column names the row. Any cell may hold a submission's text."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def metrics_table(result: Result) -> Table:
    figures = ({} if result.score is None else {"score": result.score}) | result.metrics
    rows = [[name, number(value), span(result.intervals.get(name))] for name, value in figures.items()]
    return Table(["Metric", "Value", "95% interval"], rows)


def bars_table(result: Result) -> Table:
    rows = [[bar.setting, *bar_figures(bar), bar_outcome(bar)] for bar in result.bars]
    return Table(["Bar", "Value", "Limit", "Outcome"], rows)


def bar_figures(bar: Bar) -> tuple[str, str]:
    """The value and the limit, with more digits where they would look the same."""
    write = duration if "seconds" in bar.setting else number
    value, limit = write(bar.value), write(bar.limit)
    return (repr(bar.value), repr(bar.limit)) if value == limit and not bar.passed else (value, limit)


def bar_outcome(bar: Bar) -> str:
    outcome = "passed" if bar.passed else "missed"
    return outcome if bar.applies else f"{outcome}, not binding here"


def clock_totals(result: Result) -> dict[str, float]:
    """Seconds on each clock that was read."""
    timing = result.timing
    clocks = {"reported": timing.reported_s, "measured": timing.measured_s, "wall": timing.wall_s}
    return {name: seconds for name, seconds in clocks.items() if seconds is not None}


def clocks_table(result: Result) -> Table:
    rows = [
        [
            f"{name} (ranks)" if name == result.timing.clock else name,
            duration(seconds),
            duration(seconds / result.items if result.items else None),
        ]
        for name, seconds in clock_totals(result).items()
    ]
    return Table(["Clock", "Total", "Per item"], rows)


def timing_remarks(result: Result) -> list[str]:
    timing, remarks = result.timing, []
    if timing.reported_share is not None:
        remarks.append(f"The reported time is {percent(timing.reported_share)} of the measured span.")
    if spread := timing.spread:
        remarks.append(
            f"Over {spread.runs} timed executions the {timing.clock} time ran from {duration(spread.min_s)} to "
            f"{duration(spread.max_s)}, with a standard deviation of {duration(spread.deviation_s)}."
        )
    if result.outputs_identical is not None:
        remarks.append(f"The outputs were {'' if result.outputs_identical else 'not '}the same each time.")
    if timing.joules_per_item is not None:
        remarks.append(f"The device drew {number(timing.joules_per_item)} J per item.")
    return remarks

"""What a board's sensors showed."""

from edgeref.contract.execution import Execution
from edgeref.contract.result import Result
from edgeref.reports.html import charts
from edgeref.reports.html.blocks import Block, Chart, Facts
from edgeref.reports.html.record import facts

_EXECUTIONS_PLOTTED = 5
_PLOTS = {
    "power_w": ("Power", "Watts"),
    "temperature_c": ("Temperature", "\N{DEGREE SIGN}C"),
    "memory_mb": ("Memory", "MB"),
}


def sensor_blocks(result: Result) -> list[Block]:
    watched = [execution for execution in result.executions if execution.sensors]
    if not watched:
        return []
    # One that failed or was throttled says the most.
    watched.sort(key=lambda e: not (e.failure or (e.sensors and e.sensors.throttled)))
    plots = [plot for field in _PLOTS if (plot := _plot(field, watched[:_EXECUTIONS_PLOTTED]))]
    first = watched[0]
    values = first.sensors.model_dump(exclude=set(_PLOTS)) if first.sensors else {}
    known = facts({"energy_j": first.energy_j, **values}, digits=5)
    remark = f"Of the execution '{first.name}'." if len(watched) > 1 else ""
    return [*plots, Facts("Readings", remark, facts=known)] if known else plots


def _plot(field: str, executions: list[Execution]) -> Block | None:
    title, unit = _PLOTS[field]
    samples = {execution.name: getattr(execution.sensors, field) for execution in executions}
    series = {
        name: ([second for second, _ in points], [value for _, value in points])
        for name, points in samples.items()
        if len(points) > 1
    }
    if not series:
        return None
    return Chart(title, uri=charts.lines(series, "Seconds", unit, from_zero=field != "temperature_c"))

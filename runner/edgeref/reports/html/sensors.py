"""What a board's sensors showed."""

from edgeref.contract.result import Result
from edgeref.reports.html.blocks import Block, Facts
from edgeref.reports.html.record import facts


def sensor_blocks(result: Result) -> list[Block]:
    readings = next((execution.sensors for execution in result.executions if execution.sensors), None)
    known = facts(readings.model_dump()) if readings else {}
    return [Facts("Readings", facts=known)] if known else []

"""What a board's sensors showed during one execution."""

from typing import Literal

from pydantic import Field

from edgeref.contract.models import Record, Text

PowerSource = Literal["meter", "ina3221", "pmic-estimate"]
Series = list[tuple[float, float]]
"""Seconds since the program's start, and the value then. A long run's samples are thinned."""


class SensorReadings(Record):
    """A reading is null where the board has no such sensor."""

    peak_memory_mb: float | None = Field(None, description="Charged to the container, cached files included.")
    peak_board_memory_mb: float | None = Field(
        None, description="The largest fall in a Jetson's free memory, which shows the GPU's share too."
    )
    mean_power_w: float | None = None
    peak_power_w: float | None = None
    power_source: PowerSource | None = None
    power_samples: int | None = None
    peak_temperature_c: float | None = None
    throttled: bool | None = None
    throttle_reasons: list[Text] = []
    power_mode: Text | None = None
    power_w: Series = []
    temperature_c: Series = []
    memory_mb: Series = Field([], description="The peak so far, where the kernel keeps one.")

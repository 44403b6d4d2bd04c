"""Samples the board's sensors while a container runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from edgeref.contract.device import DeviceProfile
from edgeref.contract.readings import SensorReadings


@dataclass
class Watch:
    """Filled in when the block ends."""

    readings: SensorReadings | None = None
    energy_j: float | None = None
    warnings: list[str] = field(default_factory=list)


@contextmanager
def watch(device: DeviceProfile, container_id: str | None) -> Iterator[Watch]:
    """Enter just before the program starts, and leave as soon as it has ended."""
    yield Watch()

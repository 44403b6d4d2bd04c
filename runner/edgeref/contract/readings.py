"""What a board's sensors showed during one execution."""

from edgeref.contract.models import Record


class SensorReadings(Record):
    """A reading is null where the board has no such sensor."""

    peak_memory_mb: float | None = None

"""What the harness recorded while it ran a model file."""

from edgeref.contract.models import Record, Text


class ModelRun(Record):
    """Latencies are for one item."""

    backend: Text
    median_ms: float
    p90_ms: float
    p99_ms: float
    latencies_ms: list[float] = []

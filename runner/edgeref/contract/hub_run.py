"""What Qualcomm AI Hub recorded about one execution."""

from edgeref.contract.models import Record


class HubRun(Record):
    """Latencies are for one item."""

    latencies_ms: list[float] = []

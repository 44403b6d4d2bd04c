"""What Qualcomm AI Hub recorded about one execution."""

from typing import Literal

from pydantic import Field

from edgeref.contract.models import Record, Text

HubJobKind = Literal["compile", "profile", "inference"]


class HubJob(Record):
    """A job on the Hub. Its page opens only for its owner and those it is shared with."""

    kind: HubJobKind
    id: Text
    url: Text
    reused: bool = Field(False, description="It was there before this execution, which did not pay for it.")


class HubRun(Record):
    """Latencies are for one item. Only an execution that profiles has latencies, memory and layers."""

    device: Text | None = Field(None, description="The Hub's name for the device.")
    os: Text | None = None
    runtime: Text | None = Field(None, description="The kind of model that ran, such as `tflite`.")
    compile_options: Text | None = None
    output: Text | None = Field(None, description="The compiled model's name for the output that is read.")
    jobs: list[HubJob] = Field([], description="In the order in which they were first used.")
    latency_ms: float | None = Field(None, description="The figure that counts.")
    estimate_ms: float | None = Field(None, description="The Hub's own `estimated_inference_time`.")
    median_ms: float | None = None
    p90_ms: float | None = None
    p99_ms: float | None = None
    latencies_ms: list[float] = Field([], description="Of each iteration, in order.")
    peak_memory_mb: float | None = Field(None, description="The top of the Hub's range during inference.")
    layers: dict[Text, int] = Field({}, description="How many layers ran on each of `NPU`, `GPU` and `CPU`.")

"""What the harness recorded while it ran a model file."""

from typing import Literal

from pydantic import Field

from edgeref.contract.models import Record, Text


class EngineBuild(Record):
    """The TensorRT engine that was made from an ONNX file."""

    precision: Literal["fp32", "fp16"]
    cached: bool
    build_s: float | None = Field(
        None, description="Null for a cached engine. No clock of the run counts it."
    )


class ModelRun(Record):
    """Latencies are for one item: a call's time over the batch size."""

    backend: Text = Field(description="The runtime, its version and what it really computed on.")
    median_ms: float
    p90_ms: float
    p99_ms: float
    latencies_ms: list[float] = Field([], description="In order. A long run keeps an evenly spaced sample.")
    batch: int = 1
    threads: int | None = None
    warm_up_calls: int | None = None
    input_shape: list[int] = []
    input_type: Text | None = None
    output_name: Text | None = None
    output_shape: list[int] = []
    engine: EngineBuild | None = None

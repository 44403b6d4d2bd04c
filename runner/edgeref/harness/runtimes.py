"""Opens a model file with the runtime that the host chose."""

import os
from typing import Optional

from .model import Model


def open_model(
    path: str,
    runtime: str,
    threads: Optional[int] = None,
    delegate: Optional[str] = None,
    provider: str = "CPUExecutionProvider",
) -> Model:
    """`threads` defaults to the cores that this process may use."""
    if threads is None:
        threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if runtime == "onnxruntime":
        from .onnx_model import OnnxModel

        return OnnxModel(path, threads, provider)
    if runtime == "tflite":
        from .tflite_model import TfliteModel

        return TfliteModel(path, threads, delegate)
    from .tensorrt_model import TensorRtModel

    return TensorRtModel(path)

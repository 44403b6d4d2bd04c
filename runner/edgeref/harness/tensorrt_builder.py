"""Builds a TensorRT engine from an ONNX file, through the interface of 8.2 or of 10."""

import os
from typing import Any

from .faults import BadModel, quoted
from .feed import Feed
from .model import failing_as
from .tensorrt_session import TensorRtSession, type_name
from .tensors import Description, TensorSpec, open_axes


def build_engine(path: str, description: Description, precision: str, workspace_mb: int) -> bytes:
    """A serialised engine for exactly the input shape that the run will use."""
    session = TensorRtSession()
    trt = session.trt
    builder = trt.Builder(session.logger)
    # TensorRT 10 ignores this flag, and 8.2 parses no ONNX without it.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
    # The parser owns the weights, so it must outlive the build.
    parser = trt.OnnxParser(network, session.logger)
    name = quoted(os.path.basename(path))
    if not parser.parse_from_file(path):
        problems = "; ".join(str(parser.get_error(index)) for index in range(min(parser.num_errors, 3)))
        raise BadModel(
            f"{session.title} cannot read {name}: {quoted(problems) or 'it is no ONNX model'}. Export it with "
            "operators and an opset that this TensorRT has."
        )
    config = builder.create_builder_config()
    _fix_input_shape(builder, config, network, description)
    if hasattr(config, "set_memory_pool_limit"):
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace_mb << 20)
    else:
        config.max_workspace_size = workspace_mb << 20
    if precision == "fp16":
        config.set_flag(trt.BuilderFlag.FP16)
    what, remedy = f"cannot build an engine from {name}", "Simplify the model, or submit a prebuilt engine."
    with failing_as(BadModel, f"{session.title} {what}", remedy):
        return bytes(
            memoryview(session.require(builder.build_serialized_network(network, config), what, remedy))
        )


def _fix_input_shape(builder: Any, config: Any, network: Any, description: Description) -> None:
    tensors = [network.get_input(index) for index in range(network.num_inputs)]
    specs = [TensorSpec(each.name, open_axes(tuple(each.shape)), type_name(each.dtype)) for each in tensors]
    feed = Feed(description, specs)
    if None in specs[0].shape:
        profile = builder.create_optimization_profile()
        profile.set_shape(feed.name, feed.shape, feed.shape, feed.shape)
        config.add_optimization_profile(profile)

"""Small ONNX models whose answers are known."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

node = helper.make_node


def save(path, nodes, inputs, outputs=("out",), constants=None, input_type=TensorProto.FLOAT):
    """`inputs` maps names to shapes."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, input_type, shape) for name, shape in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    path.write_bytes(model.SerializeToString())
    return path


def mixer(path, weights, shape=(1, 3, 8, 8), then=(), constants=None):
    """A 1x1 convolution with a row of `weights` for each output channel. `then` leads from `mixed` to `out`."""
    order = [0, 3, 1, 2] if shape[3] == 3 else [0, 1, 2, 3]
    nodes = [
        node("Transpose", ["image"], ["planes"], perm=order),
        node("Conv", ["planes", "weights"], ["mixed"]),
        *(then or [node("Identity", ["mixed"], ["out"])]),
    ]
    weights = np.asarray(weights, np.float32)[..., None, None]
    return save(path, nodes, {"image": shape}, constants={"weights": weights, **(constants or {})})


def classifier(path, weights, shape=(1, 3, 8, 8)):
    """Scores are `weights` times the mean colour."""
    pool = [node("GlobalAveragePool", ["mixed"], ["pooled"]), node("Flatten", ["pooled"], ["out"])]
    return mixer(path, weights, shape, pool)

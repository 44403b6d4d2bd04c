"""One-operator TFLite models, written without TensorFlow."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


def mean_colour(path, dtype="float32", quantisation=None, shape=(1, 8, 8, 3)):
    """Three scores: the mean of each channel. An axis of -1 is open."""
    tensors = [
        _tensor("image", shape, dtype, quantisation),
        _tensor("axes", [2], "int32", buffer=1),
        _tensor("scores", [shape[0], 3], dtype, quantisation),
    ]
    return _save(path, "MEAN", "ReducerOptions", tensors, [1, 2])


def resizer(path, source, size):
    tensors = [
        _tensor("image", [1, *source, 3], "float32"),
        _tensor("size", [2], "int32", buffer=1),
        _tensor("resized", [1, *size, 3], "float32"),
    ]
    return _save(path, "RESIZE_BILINEAR", "ResizeBilinearOptions", tensors, size)


def _tensor(name, shape, dtype, quantisation=None, buffer=0):
    tensor = schema.TensorT()
    tensor.name, tensor.buffer, tensor.type = name, buffer, getattr(schema.TensorType, dtype.upper())
    tensor.shape, tensor.shapeSignature = [abs(axis) for axis in shape], list(shape)
    if quantisation:
        tensor.quantization = schema.QuantizationParametersT()
        tensor.quantization.scale, tensor.quantization.zeroPoint = [quantisation[0]], [quantisation[1]]
    return tensor


def _save(path, operation, options, tensors, constant):
    code = schema.OperatorCodeT()
    code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, operation)
    operator = schema.OperatorT()
    operator.inputs, operator.outputs = [0, 1], [2]
    operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
    operator.builtinOptions = getattr(schema, f"{options}T")()
    graph = schema.SubGraphT()
    graph.tensors, graph.inputs, graph.outputs, graph.operators = tensors, [0], [2], [operator]
    model = schema.ModelT()
    model.version, model.operatorCodes, model.subgraphs = 3, [code], [graph]
    model.buffers = [schema.BufferT(), schema.BufferT()]
    model.buffers[1].data = np.array(constant, "<i4").view(np.uint8)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(builder.Output())
    return path

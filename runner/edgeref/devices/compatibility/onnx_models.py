"""ONNX files against what a device's TensorRT can read."""

import mmap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from edgeref.contract.device import TensorRt
from edgeref.devices.compatibility.findings import Finding, Reach
from edgeref.devices.compatibility.program_files import ProgramFiles
from edgeref.errors import FormatError
from edgeref.formats.model_signatures import MODEL_LIMIT_MB
from edgeref.formats.onnx_operators import Operators, read_operators
from edgeref.formats.text import MB, check_size
from edgeref.messages import excerpt, first_few

MAX_BUNDLED_MODELS = 4
MAX_BUNDLED_BYTES = 256 * MB


def check_model(path: Path, device_name: str, tensorrt: TensorRt) -> list[Finding]:
    """A model submission, which TensorRT certainly gets."""
    if not check_size(path, MODEL_LIMIT_MB):
        operators = read_operators(b"", path.name)
    else:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            operators = read_operators(content, path.name)
    return [Finding(Reach.CERTAIN, text) for text in _problems(path.name, operators, device_name, tensorrt)]


def check_bundled_models(files: ProgramFiles, device_name: str, tensorrt: TensorRt) -> Iterator[Finding]:
    """A program may give its ONNX files to another runtime, or not use them, so these only warn."""
    names = [name for name, size in files.sizes.items() if is_onnx(name) and size <= MAX_BUNDLED_BYTES]
    for name in names[:MAX_BUNDLED_MODELS]:
        with suppress(FormatError):
            operators = read_operators(files.read(name), name)
            for text in _problems(files.label + name, operators, device_name, tensorrt):
                yield Finding(Reach.POSSIBLE, text)


def is_onnx(name: str) -> bool:
    return name.lower().endswith(".onnx")


def _problems(name: str, operators: Operators, device_name: str, tensorrt: TensorRt) -> Iterator[str]:
    reader = f"TensorRT {tensorrt.version} on {device_name}"
    if operators.opset > tensorrt.max_opset:
        yield (
            f"{excerpt(name)} has ONNX opset {operators.opset}, and {reader} reads opset {tensorrt.max_opset} "
            f"at most. Export it with opset_version={tensorrt.max_opset}."
        )
    if missing := sorted(operators.names.intersection(tensorrt.missing_operators)):
        yield (
            f"{excerpt(name)} uses {first_few(missing)}, which {reader} does not support. Express that with "
            "other operators."
        )

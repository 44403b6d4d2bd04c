"""Files that are a submission by themselves."""

from edgeref.contract.manifest import Kind
from edgeref.formats.folders import split_suffix

_KINDS: dict[Kind, tuple[str, ...]] = {
    "program": (".pyz", ".py"),
    "model": (".onnx", ".tflite", ".engine", ".trt", ".plan"),
    "predictions": (".json", ".csv", ".tsv", ".pkl", ".pickle"),
}


def bare_kind(name: str) -> Kind | None:
    suffix = split_suffix(name)[1]
    return next((kind for kind, suffixes in _KINDS.items() if suffix in suffixes), None)

"""Holds the shapes that a model file declares against the challenge, without running it."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgeref.errors import InvalidSubmission, blame
from edgeref.formats.model_signatures import Tensor, read_signature
from edgeref.harness.faults import BadModel, BadOutput
from edgeref.harness.feed import Feed
from edgeref.harness.outputs import Converter, converter_for
from edgeref.harness.tensors import TensorSpec
from edgeref.messages import excerpt


def preview(path: Path, description: dict[str, Any]) -> list[str]:
    """An unfit input is `InvalidSubmission`. An unfit output only warns, since a run may prove it otherwise."""
    with blame(InvalidSubmission):
        signature = read_signature(path)
    _check_weight_files(path, signature.weight_files)
    if not all(tensor.shape for tensor in signature.inputs):
        return []
    try:
        feed = Feed(description, [TensorSpec(*tensor) for tensor in signature.inputs])
    except BadModel as error:
        raise InvalidSubmission(str(error)) from None
    return _output_warnings(signature.outputs, converter_for(description, feed))


def _check_weight_files(path: Path, names: Iterable[str]) -> None:
    for name in sorted(names):
        if os.path.isabs(name) or ".." in Path(name).parts or not os.path.isfile(path.parent / name):
            raise InvalidSubmission(
                f"{excerpt(path.name)} keeps weights in '{excerpt(name)}', which is no file beside it. Submit "
                "a folder or a zip with both, or export the model as one file."
            )


def _output_warnings(declared: Sequence[Tensor], converter: Converter) -> list[str]:
    if not all(tensor.shape and None not in tensor.shape for tensor in declared):
        return []
    try:
        outputs = {
            tensor.name: np.broadcast_to(
                np.zeros((), "float32" if tensor.scale else tensor.dtype),
                [axis or 0 for axis in tensor.shape],
            )
            for tensor in declared
        }
    except (TypeError, ValueError):  # a type or a size that NumPy lacks
        return []
    try:
        converter.select(outputs)
    except BadOutput as error:
        return [str(error)]
    return []

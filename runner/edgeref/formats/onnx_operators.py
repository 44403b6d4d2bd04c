"""The opset and the operators that an ONNX file uses. The field numbers are those of onnx.proto."""

import mmap
from typing import NamedTuple

from edgeref.errors import FormatError
from edgeref.formats.protobuf import Wire
from edgeref.messages import excerpt

_STANDARD_DOMAINS = ("", "ai.onnx")


class Operators(NamedTuple):
    """Of the standard domain only."""

    opset: int
    names: frozenset[str]


def read_operators(content: mmap.mmap | bytes, name: str) -> Operators:
    wire = Wire(content)
    try:
        imports = [entry for entry in wire.children(wire.root, 8) if wire.text(entry, 1) in _STANDARD_DOMAINS]
        graph = wire.child(wire.root, 7)
        if graph:
            opset = max((wire.number(entry, 2) for entry in imports), default=0)
            return Operators(opset, _operator_names(wire, graph))
    except ValueError:
        pass
    raise FormatError(
        f"{excerpt(name)} is no whole ONNX model. Export it again, and check that it is not a Git LFS pointer."
    )


def _operator_names(wire: Wire, graph: range) -> frozenset[str]:
    names = set()
    functions = wire.children(wire.root, 25)
    nodes = [*wire.children(graph, 1), *(node for body in functions for node in wire.children(body, 7))]
    while nodes:
        node = nodes.pop()
        if wire.text(node, 7) in _STANDARD_DOMAINS:
            names.add(wire.text(node, 4))
        # If, Loop and Scan hold graphs of their own.
        for attribute in wire.children(node, 5):
            nodes.extend(wire.children(wire.child(attribute, 6), 1))
    return frozenset(names)

"""What one Python file imports and which newer features it uses. The file is parsed, never run."""

import ast
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import decode_source
from typing import NamedTuple

from edgeref.devices.compatibility.findings import Reach
from edgeref.devices.compatibility.python_versions import (
    LIBRARY_ADDITIONS,
    Feature,
    Version,
    annotation_features,
    syntax_feature,
)

_PLATFORM_TESTS = {"TYPE_CHECKING", "version_info", "platform", "hasattr", "find_spec"}


class Import(NamedTuple):
    module: str
    level: int
    """The number of leading dots."""
    names: tuple[str, ...]
    line: int
    reach: Reach


class Use(NamedTuple):
    feature: Feature
    line: int
    reach: Reach


@dataclass
class Source:
    imports: list[Import] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    changes_path: bool = False
    """It touches `sys.path`, so it may find modules where we do not."""


def read_source(content: bytes, python: Version, *, is_entry: bool) -> Source:
    """Raises `SyntaxError` or `ValueError` for what is not Python."""
    tree = _parse(content, python)
    lines = decode_source(content).encode(errors="replace").split(b"\n")
    source = Source()
    evaluates_annotations = True
    for node, reach in _nodes(tree, is_entry):
        line = getattr(node, "lineno", 0)
        if feature := syntax_feature(node, lines):
            source.uses.append(Use(feature, line, Reach.CERTAIN))
        match node:
            case ast.Import():
                source.imports += [Import(alias.name, 0, (), line, reach) for alias in node.names]
            case ast.ImportFrom():
                names = tuple(alias.name for alias in node.names)
                source.imports.append(Import(node.module or "", node.level, names, line, reach))
                evaluates_annotations &= not (node.module == "__future__" and "annotations" in names)
            case ast.Attribute(value=ast.Name(id=owner), attr=attribute):
                name = f"{owner}.{attribute}"
                source.changes_path |= name in ("sys.path", "sys.modules", "site.addsitedir")
                if name in LIBRARY_ADDITIONS:
                    # The name may be a variable's, so this is never certain.
                    feature = Feature(name, LIBRARY_ADDITIONS[name])
                    source.uses.append(Use(feature, line, min(reach, Reach.POSSIBLE)))
            case (
                ast.arg(annotation=ast.expr() as annotation)
                | ast.FunctionDef(returns=ast.expr() as annotation)
                | ast.AnnAssign(annotation=annotation)
            ) if evaluates_annotations and (reach == Reach.CERTAIN or not isinstance(node, ast.AnnAssign)):
                source.uses += [Use(feature, line, reach) for feature in annotation_features(annotation)]
    return source


def _parse(content: bytes, python: Version) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(content)
        except SyntaxError:
            if python > (3, 6):
                raise
            # There `async` is still a name, as in old PyTorch's `.cuda(async=True)`.
            return ast.parse(content, feature_version=python)


def _nodes(tree: ast.Module, is_entry: bool) -> Iterator[tuple[ast.AST, Reach]]:
    """Every node in the order of the source, with whether it runs when the file is loaded."""
    pending: list[tuple[ast.AST, Reach]] = [(tree, Reach.CERTAIN)]
    while pending:
        node, reach = pending.pop()
        yield node, reach
        for part, value in reversed(list(ast.iter_fields(node))):
            children = value if isinstance(value, list) else [value]
            inner = min(reach, _reach_of(node, part, is_entry))
            pending += [(child, inner) for child in reversed(children) if isinstance(child, ast.AST)]


def _reach_of(node: ast.AST, part: str, is_entry: bool) -> Reach:
    if part not in ("body", "orelse", "handlers") or isinstance(node, ast.Module | ast.ClassDef):
        return Reach.CERTAIN
    match node:
        case ast.Try():
            return Reach.GUARDED if node.handlers else Reach.CERTAIN
        case ast.With() if any(_mentions(item, {"suppress"}) for item in node.items):
            return Reach.GUARDED
        case ast.If(test=ast.Compare(left=ast.Name(id="__name__"), ops=[ast.Eq()])):
            return Reach.CERTAIN if is_entry == (part == "body") else Reach.GUARDED
        case ast.If() if _mentions(node.test, _PLATFORM_TESTS):
            return Reach.GUARDED
    return Reach.POSSIBLE


def _mentions(node: ast.AST, names: set[str]) -> bool:
    return any(
        getattr(part, "id", None) in names or getattr(part, "attr", None) in names for part in ast.walk(node)
    )

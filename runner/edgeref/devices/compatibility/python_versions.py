"""What each version of Python added that vision code is likely to use."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

Version = tuple[int, int]


class Feature(NamedTuple):
    name: str
    since: Version


LIBRARY_ADDITIONS: dict[str, Version] = {
    name: since
    for since, names in {
        (
            3,
            7,
        ): "asyncio.run contextlib.nullcontext contextvars dataclasses importlib.resources time.monotonic_ns "
        "time.perf_counter_ns time.time_ns typing.OrderedDict",
        (3, 8): "functools.cached_property importlib.metadata math.comb math.dist math.isqrt math.prod "
        "multiprocessing.shared_memory statistics.fmean typing.Final typing.Literal typing.Protocol "
        "typing.TypedDict",
        (3, 9): "argparse.BooleanOptionalAction functools.cache graphlib math.lcm typing.Annotated zoneinfo",
        (3, 10): "itertools.pairwise typing.ParamSpec typing.TypeAlias typing.TypeGuard",
        (3, 11): "contextlib.chdir datetime.UTC enum.StrEnum tomllib typing.Never typing.Self",
        (3, 12): "itertools.batched typing.override",
    }.items()
    for name in names.split()
}

# By name, since the host's Python may lack the newest of these classes.
_NODES = {
    "NamedExpr": Feature("the := operator", (3, 8)),
    "Match": Feature("a match statement", (3, 10)),
    "TryStar": Feature("except*", (3, 11)),
    "TypeAlias": Feature("a type statement", (3, 12)),
    "TypeVar": Feature("a type parameter", (3, 12)),
    "TemplateStr": Feature("a template string", (3, 14)),
}
_GENERIC_BUILTINS = {"dict", "frozenset", "list", "set", "tuple", "type"}
_SELF_DOCUMENTING = re.compile(rb"\{[^{}]*[^{}=!<>:]=\s*(?:\}|![rsa]|:)")


def syntax_feature(node: ast.AST, lines: list[bytes]) -> Feature | None:
    """The syntax newer than Python 3.6 that `node` is, if any. It stops the whole file from compiling."""
    match node:
        case (
            ast.FunctionDef(args=arguments)
            | ast.AsyncFunctionDef(args=arguments)
            | ast.Lambda(args=arguments)
        ):
            return Feature("a positional-only parameter", (3, 8)) if arguments.posonlyargs else None
        case ast.ImportFrom(module="__future__") if any(alias.name == "annotations" for alias in node.names):
            return Feature("`from __future__ import annotations`", (3, 7))
        case ast.JoinedStr() if _documents_itself(node, lines):
            return Feature("{value=} in an f-string", (3, 8))
        case ast.Return(value=ast.Tuple() as values) | ast.Yield(value=ast.Tuple() as values):
            is_bare = lines[values.lineno - 1][values.col_offset :][:1] != b"("
            if is_bare and any(isinstance(value, ast.Starred) for value in values.elts):
                return Feature("unpacking without brackets after return or yield", (3, 8))
        case ast.With() | ast.AsyncWith() if _brackets_its_items(node, lines):
            return Feature("brackets around the items of `with`", (3, 9))
    return _NODES.get(type(node).__name__)


def annotation_features(annotation: ast.expr) -> Iterator[Feature]:
    """What fails on an older Python when this annotation is evaluated."""
    for node in ast.walk(annotation):
        match node:
            case ast.Subscript(value=ast.Name(id=name)) if name in _GENERIC_BUILTINS:
                yield Feature(f"{name}[...] as an annotation", (3, 9))
            case ast.BinOp(op=ast.BitOr()):
                yield Feature("X | Y as an annotation", (3, 10))


def _documents_itself(node: ast.JoinedStr, lines: list[bytes]) -> bool:
    """The tree shows f"{x=}" as it shows f"x={x!r}", so the source decides."""
    texts = (part.value for part in node.values[:-1] if isinstance(part, ast.Constant))
    if not any(str(text).rstrip().endswith("=") for text in texts):
        return False
    return bool(_SELF_DOCUMENTING.search(_between(lines, _start(node), _end(node))))


def _brackets_its_items(node: ast.With | ast.AsyncWith, lines: list[bytes]) -> bool:
    last = node.items[-1].optional_vars
    if last is None or b"(" not in _between(lines, _start(node), _start(node.items[0].context_expr)):
        return False
    return bool(re.match(rb"[\s,]*\)", _between(lines, _end(last), _start(node.body[0]))))


def _start(node: ast.expr | ast.stmt) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _end(node: ast.expr) -> tuple[int, int]:
    return node.end_lineno or node.lineno, node.end_col_offset or 0


def _between(lines: list[bytes], start: tuple[int, int], end: tuple[int, int]) -> bytes:
    if start[0] >= end[0]:
        return lines[start[0] - 1][start[1] : end[1]]
    first, *middle, last = lines[start[0] - 1 : end[0]]
    return b"\n".join([first[start[1] :], *middle, last[: end[1]]])

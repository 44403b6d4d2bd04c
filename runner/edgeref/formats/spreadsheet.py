"""Writes CSV files in which text stays text when a spreadsheet opens them."""

import csv
from collections.abc import Iterable, Sequence
from typing import TextIO

from edgeref.messages import printable

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """`None` becomes an empty cell. Open `file` with `newline=""`."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_inert, header))
    writer.writerows(map(_inert, row) for row in rows)


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) or text.startswith("\t") else text

"""Reads predictions.csv, and finds where each image's true class stands in its row."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from edgeref.challenges.imagenet.settings import RANKS
from edgeref.challenges.imagenet.truth import ClassTruth
from edgeref.challenges.listed_items import ItemNames, rows_by_item
from edgeref.challenges.pairing import single_file
from edgeref.errors import FormatError, InvalidOutput
from edgeref.formats.labels import short_name
from edgeref.formats.tables import read_table
from edgeref.messages import counted, excerpt, summarise

_COLUMNS = ["image"]
_MAX_PROBLEMS = 1000
_short_name = lru_cache(maxsize=4096)(short_name)


class Predictions(NamedTuple):
    path: Path
    items: Sequence[str]
    blacklisted: Sequence[str]


def find_predictions(truth: ClassTruth, outputs: Path, warnings: list[str]) -> Predictions:
    """The file, and the names that it must use. With no images at hand, its own sorted names serve."""
    path = single_file(outputs, "predictions", (".csv", ".tsv"), InvalidOutput)
    if truth.positions is None:
        return Predictions(path, truth.items, truth.blacklisted)
    listed = sorted({row.cells[0] for row in read_table(path, _COLUMNS, ranked=True)})
    standard = ItemNames([*truth.items, *truth.blacklisted])
    if all(name.upper().startswith("ILSVRC") and standard.find(name) is not None for name in listed):
        return Predictions(path, truth.items, truth.blacklisted)
    if len(listed) not in (len(truth.items), len(standard.names)):
        raise FormatError(
            f"{excerpt(path.name)} names {counted(len(listed), 'image')}; the truth has {len(truth.items):,}. "
            "Write one row for each. Give the data folder as --truth to learn which are missing."
        )
    warnings.append(
        "There are no images beside the truth, so its lines were paired with the predictions' own names, "
        "sorted. Give the data folder as --truth to have the names checked."
    )
    items = listed if len(listed) == len(truth.items) else [listed[position] for position in truth.positions]
    return Predictions(path, items, sorted(set(listed).difference(items)))


def ranked_names(predictions: Predictions) -> Iterator[tuple[int, list[str]]]:
    """Each item's index and its class names, best first. Bad rows are raised together at the end."""
    problems: list[str] = []
    names = ItemNames([*predictions.items, *predictions.blacklisted])
    for index, row in rows_by_item(
        predictions.path, _COLUMNS, names, ranked=True, needed=len(predictions.items)
    ):
        ranked = [_short_name(cell) for cell in row.cells[1:]]
        if len(ranked) > RANKS or "" in ranked:
            found = "an empty name before others" if "" in ranked else counted(len(ranked), "name")
            problems.append(
                f"{excerpt(predictions.path.name)}, line {row.line}: found {found} for {excerpt(row.cells[0])}. "
                f"Give up to {RANKS}, best first, with double quotes around one that holds a comma."
            )
            if len(problems) == _MAX_PROBLEMS:
                break
        elif index < len(predictions.items):
            yield index, ranked
    if problems:
        raise FormatError(summarise(problems))

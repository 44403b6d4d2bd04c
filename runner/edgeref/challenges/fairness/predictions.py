"""Reads predictions.csv."""

from collections.abc import Sequence
from pathlib import Path

from edgeref.challenges.fairness.class_ids import ClassIds
from edgeref.challenges.fairness.concealment import looks_concealed
from edgeref.challenges.fairness.truth import TABLE_SUFFIXES, FairnessTruth
from edgeref.challenges.listed_items import ItemNames, rows_by_item
from edgeref.challenges.pairing import single_file
from edgeref.errors import InvalidOutput, blame
from edgeref.formats.tables import read_table
from edgeref.messages import excerpt, summarise

_COLUMNS = ("image", "label")


def read_predictions(outputs: Path, names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """The class id given to each of `names`."""
    path, class_ids = _table_in(outputs), ClassIds(classes)
    predicted, problems = [0] * len(names), []
    with blame(InvalidOutput):
        for index, (line, (_, label)) in rows_by_item(path, _COLUMNS, ItemNames(names)):
            if (class_id := class_ids.find(label)) is None:
                problems.append(f"{excerpt(path.name)}, line {line}: {class_ids.refusal(label)}")
            else:
                predicted[index] = class_id
    if problems:
        raise InvalidOutput(summarise(problems))
    return predicted


def names_used(truth: FairnessTruth, outputs: Path) -> Sequence[str]:
    """The truth's own names, or the concealed ones where the outputs come from a run."""
    with blame(InvalidOutput):
        first = next((row.cells[0] for row in read_table(_table_in(outputs), _COLUMNS)), "")
    is_concealed = looks_concealed(first) and ItemNames(truth.items).find(first) is None
    return truth.concealed if is_concealed else truth.items


def _table_in(outputs: Path) -> Path:
    return single_file(outputs, "predictions", TABLE_SUFFIXES, InvalidOutput)

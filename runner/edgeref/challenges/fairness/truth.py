"""The truth's two layouts: a table beside a folder of images, or a tree of <group>/<class>/<image>."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from edgeref.challenges.base import DataPaths
from edgeref.challenges.fairness.class_ids import ClassIds
from edgeref.challenges.fairness.concealment import concealed_names
from edgeref.challenges.listed_items import ItemNames
from edgeref.challenges.pairing import IMAGE_SUFFIXES, single_file
from edgeref.errors import FormatError, UsageError, blame
from edgeref.formats.folders import child_named, normal_name, split_suffix, walk
from edgeref.formats.tables import read_table
from edgeref.messages import excerpt, first_few, summarise

TABLE_SUFFIXES = (".csv", ".tsv")

_LAYOUTS = "The truth is a CSV file of image, group and label, or a tree of <group>/<class>/<image>."


class _Entry(NamedTuple):
    image: str
    group: str
    label: str
    place: str
    """Where a message says that it is."""


@dataclass
class FairnessTruth:
    items: Sequence[str]
    labels: Sequence[int]
    groups: Sequence[str]
    inputs: Path | None

    @cached_property
    def images(self) -> list[Path]:
        """Each item's file."""
        if self.inputs is None:
            raise UsageError(
                "These outputs name the images as a run does, by their content. Give the data folder as the "
                "truth, with input/ in it."
            )
        with blame(UsageError, "In the inputs: "):
            return _pair_images(self.items, self.inputs)

    @cached_property
    def concealed(self) -> list[str]:
        """Each item's name as a submission sees it."""
        with blame(UsageError, "In the inputs: "):
            return concealed_names(self.images)


def locate_truth(data: DataPaths) -> DataPaths:
    """Narrow a first guess down to a table and the images beside it, or to a tree that is both."""
    truth, inputs = data.truth, data.inputs
    inputs = inputs or child_named(truth if truth.is_dir() else truth.parent, "input", "inputs", "images")
    if not truth.is_dir():
        return DataPaths(truth, inputs)
    has_table = child_named(truth, *(f"truth{suffix}" for suffix in TABLE_SUFFIXES)) is not None
    holds_inputs = inputs is not None and inputs.parent == truth
    if not has_table and not holds_inputs and next(_images_below(truth), None):
        return DataPaths(truth, truth)
    try:
        return DataPaths(single_file(truth, "truth", TABLE_SUFFIXES, FormatError), inputs)
    except FormatError as error:
        raise FormatError(f"{error} {_LAYOUTS}") from None


def read_truth(data: DataPaths, classes: Sequence[str]) -> FairnessTruth:
    entries = sorted(_tree_entries(data.truth) if data.truth.is_dir() else _table_entries(data.truth))
    if not entries:
        raise FormatError(f"{data.truth} lists no images. {_LAYOUTS}")
    class_ids = ClassIds(classes)
    labels, problems = [], []
    spellings: dict[str, str] = {}
    for before, entry in zip([None, *entries], entries, strict=False):
        if before and before.image == entry.image:
            problems.append(f"{entry.place}: '{excerpt(entry.image)}' is also at {before.place}. Keep one.")
        if (spelling := spellings.setdefault(entry.group.casefold(), entry.group)) != entry.group:
            problems.append(
                f"{entry.place}: the group '{excerpt(entry.group)}' is '{excerpt(spelling)}' elsewhere. Spell "
                "it one way."
            )
        if (label := class_ids.find(entry.label)) is None:
            problems.append(f"{entry.place}: {class_ids.refusal(entry.label)} Or change the setting classes.")
        else:
            labels.append(label)
    if problems:
        raise FormatError(summarise(problems))
    items, groups = [entry.image for entry in entries], [entry.group for entry in entries]
    return FairnessTruth(items, labels, groups, data.inputs)


def _table_entries(path: Path) -> Iterator[_Entry]:
    name = excerpt(path.name)
    for line, (image, group, label) in read_table(path, ["image", "group", "label"]):
        yield _Entry(image, group, label, f"{name}, line {line}")


def _tree_entries(folder: Path) -> Iterator[_Entry]:
    wrappers = None
    for name in _images_below(folder):
        parts = normal_name(name).split("/")
        wrappers = parts[:-3] if wrappers is None else wrappers
        if len(parts) < 3 or parts[:-3] != wrappers:
            raise FormatError(f"{excerpt(name)} is not in the folder of a class within a group. {_LAYOUTS}")
        yield _Entry("/".join(parts[-3:]), parts[-3], parts[-2], excerpt(name))


def _images_below(folder: Path) -> Iterator[str]:
    for name, entry in walk(folder, follow_links=True):
        if split_suffix(name)[1] in IMAGE_SUFFIXES:
            if not entry.is_file():
                raise FormatError(
                    f"{excerpt(entry.path, 300)} is a broken link or no regular file. Replace it."
                )
            yield name


def _pair_images(items: Sequence[str], inputs: Path) -> list[Path]:
    names = ItemNames(items)
    files: dict[int, str] = {}
    extra = []
    for name in _images_below(inputs):
        index = names.find(normal_name(name))
        if index is None:
            extra.append(name)
        elif files.setdefault(index, name) != name:
            raise FormatError(f"{excerpt(files[index])} and {excerpt(name)} name the same image. Remove one.")
    if missing := [item for index, item in enumerate(items) if index not in files]:
        raise FormatError(f"{inputs} has no image for {first_few(missing)}. Add it, or remove its truth.")
    if extra:
        raise FormatError(
            f"There is no truth for {first_few(extra)} in {inputs}. Add it, or remove the image."
        )
    return [inputs / files[index] for index in range(len(items))]

"""The layout of the truth: raw/, conf/ and an optional groups.csv."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeref.challenges.listed_items import ItemNames, rows_by_item
from edgeref.errors import FormatError
from edgeref.formats.folders import child_named, files_by_stem, unwrap
from edgeref.messages import first_few


@dataclass(frozen=True)
class DepthTruth:
    raw_folder: Path
    items: Sequence[str]
    """The names of the files in `raw_folder`."""
    confidence_folder: Path
    confidence_names: Sequence[str]
    groups: Sequence[str]
    """Each item's group, or nothing at all."""


def list_truth(path: Path) -> DepthTruth:
    folder = unwrap(path)
    raw_folder, confidence_folder = child_named(folder, "raw"), child_named(folder, "conf")
    if raw_folder is None or confidence_folder is None:
        raise FormatError(
            f"{path} needs the folders raw/ (depth in millimetres) and conf/ (levels 0 to 2). A data folder "
            "has input/, truth/raw/ and truth/conf/."
        )
    raw, confidence = files_by_stem(raw_folder, [".png"]), files_by_stem(confidence_folder, [".png"])
    if not raw:
        raise FormatError(f"{raw_folder} holds no PNG files. Put each image's depth there.")
    for place, present, other in ((confidence_folder, confidence, raw), (raw_folder, raw, confidence)):
        if missing := [name for stem, name in other.items() if stem not in present]:
            raise FormatError(f"{place} lacks {first_few(missing)}. Each image needs its raw and its conf.")
    items = list(raw.values())
    confidence_names = [confidence[stem] for stem in raw]
    return DepthTruth(raw_folder, items, confidence_folder, confidence_names, _groups(folder, items))


def _groups(folder: Path, items: Sequence[str]) -> list[str]:
    path = child_named(folder, "groups.csv")
    if path is None and folder.name.lower() in ("truth", "gt"):
        path = child_named(folder.parent, "groups.csv")
    if path is None:
        return []
    groups = {index: row.cells[1] for index, row in rows_by_item(path, ["image", "group"], ItemNames(items))}
    return [groups[index] for index in range(len(items))]

"""Lists of class names, one a line."""

import re
from pathlib import Path

from edgeref.errors import FormatError
from edgeref.formats.folders import normal_name
from edgeref.formats.text import read_text
from edgeref.messages import excerpt

LIST_LIMIT_MB = 64
MAX_LINES = 2_000_000
MAX_NAME_LENGTH = 1000

_NUMBERED = re.compile(r"(\d{1,9})[\s:,;]+(?=\S)")
_WORDNET_ID = re.compile(r"n\d{8}[\s:,;]+(?=\S)")


def short_name(label: str) -> str:
    """`tench` for `tench, Tinca tinca`. Case is kept: Cardigan is a dog, and cardigan a garment."""
    return normal_name(" ".join(label.partition(",")[0].split()))


def read_lines(path: Path) -> list[str]:
    """The lines of a list, stripped, without the empty ones at its ends."""
    text = read_text(path, LIST_LIMIT_MB).strip()
    if text.count("\n") >= MAX_LINES:
        raise FormatError(
            f"{excerpt(path.name)} has over {MAX_LINES:,} lines. Check that it is the right file."
        )
    return [line.strip() for line in text.split("\n")] if text else []


def read_labels(path: Path) -> list[str]:
    """Short names. Position is meaning here, so an empty line between two names is refused, not skipped."""
    name, lines = excerpt(path.name), read_lines(path)
    if not lines:
        raise FormatError(f"{name} is empty. Write one class name on each line.")
    if not any(lines[1::2]):  # Windows line ends that were converted twice
        lines = lines[::2]
    lines = _without_ids(lines)
    shortened = {line: short_name(line.strip('"')) for line in set(lines)}
    labels = [shortened[line] for line in lines]
    for number, label in enumerate(labels, 1):
        if not 0 < len(label) <= MAX_NAME_LENGTH:
            found = f"has over {MAX_NAME_LENGTH:,} characters" if label else "is empty"
            raise FormatError(f"{name}: entry {number:,} {found}. Write one class name on each line.")
    return labels


def _without_ids(lines: list[str]) -> list[str]:
    """Published lists often start every line with its position, or with its WordNet id."""
    if all(map(_WORDNET_ID.match, lines)):
        return [_WORDNET_ID.sub("", line, count=1) for line in lines]
    for first in (0, 1):
        numbered = enumerate(map(_NUMBERED.match, lines), first)
        if all(match and int(match[1]) == position for position, match in numbered):
            return [_NUMBERED.sub("", line, count=1) for line in lines]
    return lines

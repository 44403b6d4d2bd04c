"""Pairs a folder of images with the truth's lines, and applies the blacklist."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from edgeref.challenges.pairing import IMAGE_SUFFIXES
from edgeref.errors import FormatError
from edgeref.formats.folders import entries, split_suffix, unwrap
from edgeref.formats.labels import read_lines
from edgeref.formats.tables import whole_number
from edgeref.messages import counted, excerpt


def image_names(folder: Path) -> list[str]:
    """The images directly in `folder`, sorted bytewise: the order of the truth's lines."""
    names = []
    for entry in entries(folder):
        if split_suffix(entry.name)[1] in IMAGE_SUFFIXES and not entry.is_dir():
            if not entry.is_file():
                raise FormatError(
                    f"{excerpt(entry.path, 300)} is a broken link or no regular file. Replace it."
                )
            names.append(entry.name)
    if not names:
        raise FormatError(
            f"{excerpt(folder, 300)} holds no JPEG, PNG or BMP images. Give the one flat folder that has them."
        )
    return sorted(names, key=os.fsencode)


def images_for(labels: Sequence[str], truth_file: Path, folder: Path) -> tuple[Path, list[str]]:
    """The folder that really holds the images, and the image for each of `labels`."""
    folder = unwrap(folder)
    names = image_names(folder)
    if len(names) != len(labels):
        raise FormatError(
            f"{excerpt(truth_file.name)} has {counted(len(labels), 'class name')}, and {excerpt(folder, 300)} "
            f"has {counted(len(names), 'image')}. Give one name for each image, in the order of their names."
        )
    return folder, names


def kept_positions(count: int, blacklist: Path | None) -> Sequence[int]:
    """The positions from 0 that remain. The file counts from 1."""
    if blacklist is None:
        return range(count)
    listed = bytearray(count)
    for line in read_lines(blacklist):
        for word in re.finditer(r"[^\s,;]+", line):
            position = whole_number(word[0])
            found = f"{excerpt(blacklist.name)} lists '{excerpt(word[0])}'"
            if position is None or not 1 <= position <= count:
                raise FormatError(f"{found}; positions run from 1 to {count:,}. Correct or remove it.")
            if listed[position - 1]:
                raise FormatError(f"{found} more than once. Remove the duplicate.")
            listed[position - 1] = True
    if all(listed):
        raise FormatError(f"{excerpt(blacklist.name)} lists every image. Leave some to score.")
    return [position for position in range(count) if not listed[position]]

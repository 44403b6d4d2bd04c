"""Gives a stage an input folder of its own, which holds the items as regular files and nothing else."""

import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from edgeref.challenges.base import InputFile
from edgeref.errors import UsageError

_FIXED_TIME_S = 946_684_800


def stage_inputs(files: Iterable[InputFile], folder: Path, *, copy: bool, conceal: bool) -> None:
    """Hard links are quick, and other readers of the data do not show up in a watch on their folder."""
    folder.mkdir(parents=True)
    made = {folder}
    # In the order of the new names, so that neither inode numbers nor listings reveal the old one.
    for file in sorted(files, key=lambda file: file.name):
        target = folder / file.name
        if target.parent not in made:
            target.parent.mkdir(parents=True, exist_ok=True)
            made.add(target.parent)
        if not os.path.isfile(file.source) or not os.access(file.source, os.R_OK):
            raise UsageError(f"Cannot read the input {file.source}. Check its mode, or its link's target.")
        if copy or conceal or not _linked(file.source, target):
            shutil.copyfile(file.source, target)
            target.chmod(0o444)
        if conceal:
            os.utime(target, (_FIXED_TIME_S, _FIXED_TIME_S))
    for name, _, _ in os.walk(folder):
        os.chmod(name, 0o755)


def _linked(source: Path, target: Path) -> bool:
    status = source.stat()
    # A root caller's sandbox runs as another user.
    if status.st_mode & stat.S_IROTH or 0 != os.getuid() == status.st_uid:
        with suppress(OSError):  # another file system, or another owner's file
            os.link(source.resolve() if source.is_symlink() else source, target)
            return True
    return False

"""Copies a submission's regular files, within limits, and makes them fit to run."""

import codecs
import os
import shutil
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path

from edgeref.errors import FormatError
from edgeref.formats.archives import SizeLimits, unpack_zip
from edgeref.formats.folders import MAX_DEPTH, entries, irregular_kind
from edgeref.formats.text import MB
from edgeref.intake.bare_files import bare_kind
from edgeref.messages import excerpt

LIMITS = SizeLimits(unpacked_mb=2048, entries=20_000)
_SCRIPT_LIMIT_BYTES = MB


def take_snapshot(path: Path, into: Path, leave_out: Collection[Path], warnings: list[str]) -> None:
    into.mkdir(parents=True)
    if path.is_dir():
        _copy_folder(path.resolve(), into, {str(left.resolve()) for left in leave_out}, warnings)
    elif not os.access(path, os.R_OK):
        raise FormatError(f"Cannot read {excerpt(path.name)}. Check its mode.")
    elif path.suffix.lower() == ".zip" or (bare_kind(path.name) is None and zipfile.is_zipfile(path)):
        unpack_zip(path, into, LIMITS)
    else:
        LIMITS.check(path.name, 1, path.stat().st_size)
        shutil.copyfile(path, into / path.name)
    _make_runnable(into)


def _copy_folder(source: Path, into: Path, leave_out: set[str], warnings: list[str]) -> None:
    files: list[str] = []
    size_bytes = 0
    for count, (name, entry) in enumerate(_listing(str(source), "", leave_out, warnings), 1):
        status = entry.stat(follow_symlinks=False)
        if kind := irregular_kind(status.st_mode):
            raise FormatError(f"'{excerpt(name)}' is {kind}. Replace it with a regular file, or remove it.")
        if entry.is_file():
            if not os.access(entry.path, os.R_OK):
                raise FormatError(f"Cannot read '{excerpt(name)}'. Check its mode.")
            files.append(name)
            size_bytes += status.st_size
        LIMITS.check(source.name, count, size_bytes)
    for name in files:
        (into / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, into / name)


def _listing(
    folder: str, prefix: str, leave_out: set[str], warnings: list[str]
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    if prefix.count("/") > MAX_DEPTH:
        raise FormatError(f"'{excerpt(prefix)}' is nested over {MAX_DEPTH} folders deep. Flatten it.")
    for entry in entries(folder):
        name = prefix + entry.name
        if entry.path in leave_out or (entry.is_symlink() and os.path.realpath(entry.path) in leave_out):
            continue
        if entry.is_dir() and os.path.isfile(os.path.join(entry.path, "pyvenv.cfg")):
            warnings.append(f"Left out the virtual environment {excerpt(name)}; the image has its own.")
            continue
        yield name, entry
        if entry.is_dir(follow_symlinks=False):
            yield from _listing(entry.path, name + "/", leave_out, warnings)


def _make_runnable(root: Path) -> None:
    """Zips lose run bits, and the sandbox's user may not be the caller."""
    for folder, _, names in os.walk(root):
        os.chmod(folder, 0o755)
        for name in names:
            path = Path(folder, name)
            _mend_script(path)
            path.chmod(0o755)


def _mend_script(path: Path) -> None:
    """The kernel and the shell take a byte-order mark or a carriage return as part of a command."""
    with path.open("rb") as file:
        start = file.read(5).removeprefix(codecs.BOM_UTF8)
    is_script = start.startswith(b"#!") or path.suffix.lower() == ".sh"
    if not is_script or path.stat().st_size > _SCRIPT_LIMIT_BYTES:
        return
    content = path.read_bytes()
    # A zipapp or a self-extracting script also starts with #!.
    if b"\0" not in content:
        path.write_bytes(content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n"))

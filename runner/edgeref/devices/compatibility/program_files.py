"""The files that a Python program sees, whether they lie in a folder or in a zipapp."""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from edgeref.formats.archives import SizeLimits, open_zip
from edgeref.formats.folders import walk

# Intake has applied the real limits, and nothing is unpacked here.
_ZIP_LIMITS = SizeLimits(unpacked_mb=1 << 20, entries=1_000_000)
_PYTHON = re.compile(r"python[\d.]*")
_OPTIONS_WITH_VALUES = ("-W", "-X")


@dataclass(frozen=True)
class ProgramFiles:
    sizes: dict[str, int]
    """Of every file, by its relative name."""
    read: Callable[[str], bytes]
    entry: str | None
    """The file that Python starts with. None where the command does not tell."""
    root: str = ""
    """The folder at the head of `sys.path`."""
    label: str = ""
    """Goes before a file's name in a message."""

    def module_file(self, path: str) -> str | None:
        """The source of the module at `path`, such as `nets/blocks`."""
        return next((name for name in (f"{path}/__init__.py", f"{path}.py") if name in self.sizes), None)


@contextmanager
def program_files(folder: Path, command: list[str]) -> Iterator[ProgramFiles]:
    sizes = {name: entry.stat().st_size for name, entry in walk(folder, follow_links=False)}
    target, is_module = _target(command)
    if not is_module and target in sizes and target.lower().endswith((".pyz", ".zip")):
        with open_zip(folder / target, _ZIP_LIMITS) as (archive, members):
            inside = {name: member.file_size for name, member in members.items()}
            entry = "__main__.py" if "__main__.py" in inside else None
            yield ProgramFiles(inside, lambda name: archive.read(members[name]), entry, label=f"{target}/")
        return
    path = target.replace(".", "/") if is_module else target
    candidates = [posixpath.normpath(f"{path}/__main__.py"), f"{path}.py" if is_module else path]
    entry = next((name for name in candidates if name in sizes and name.endswith(".py")), None)
    root = "" if is_module else posixpath.dirname(entry or "")
    yield ProgramFiles(sizes, lambda name: (folder / name).read_bytes(), entry, root)


def _target(command: list[str]) -> tuple[str, bool]:
    """What a command asks Python to run, and whether that is a module's name. Empty for other commands."""
    arguments = iter(command[1:] if _PYTHON.fullmatch(posixpath.basename(command[0])) else ())
    for argument in arguments:
        if argument == "-c":
            break
        if argument == "-m":
            return next(arguments, ""), True
        if argument in _OPTIONS_WITH_VALUES:
            next(arguments, None)
        elif not argument.startswith("-"):
            return posixpath.normpath(argument), False
    return "", False

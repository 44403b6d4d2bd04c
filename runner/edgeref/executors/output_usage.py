"""Counts what a program has written, while it may still be changing the folder against us."""

import os
import stat
import sys
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edgeref.contract.job import Limits
from edgeref.formats.folders import MAX_DEPTH
from edgeref.formats.text import MB

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_FOLDER_FLAGS = os.O_DIRECTORY | os.O_NOFOLLOW


@dataclass
class Usage:
    files: int = 0
    size_bytes: int = 0
    depth: int = 0

    def breach(self, limits: Limits) -> str | None:
        remedy = "Write only the outputs that the challenge asks for"
        if self.size_bytes > limits.output_mb * MB:
            return f"The program wrote more than {limits.output_mb:,} MB. {remedy}, or raise --output-limit."
        if self.files > limits.output_files:
            return f"The program wrote more than {limits.output_files:,} files and folders. {remedy}."
        if self.depth > MAX_DEPTH:
            return f"The program nested its outputs over {MAX_DEPTH} folders deep. {remedy}."
        return None


def scan(folder: int, limits: Limits) -> Usage:
    """Walk the open `folder` until a limit is passed. Folders that were locked are opened up."""
    usage = Usage()
    if os.fstat(folder).st_mode & 0o700 != 0o700:
        os.fchmod(folder, 0o700)
    _scan(folder, 0, usage, limits)
    return usage


def _scan(folder: int, depth: int, usage: Usage, limits: Limits) -> None:
    usage.depth = max(usage.depth, depth)
    with os.scandir(folder) as listing:
        for entry in listing:
            if usage.files > limits.output_files or usage.depth > MAX_DEPTH:
                return
            usage.files += 1
            with suppress(OSError):  # the entry has gone or changed since it was listed
                status = entry.stat(follow_symlinks=False)
                if not stat.S_ISDIR(status.st_mode):
                    usage.size_bytes += _size_bytes(status)
                    continue
                if status.st_mode & 0o700 != 0o700:
                    _unlock(entry.name, folder)
                child = os.open(entry.name, os.O_RDONLY | _FOLDER_FLAGS, dir_fd=folder)
                try:
                    _scan(child, depth + 1, usage, limits)
                finally:
                    os.close(child)


def _size_bytes(status: os.stat_result) -> int:
    """A sparse file is longer than its blocks, and a preallocated one shorter."""
    return max(status.st_size, status.st_blocks * 512 - 2 * PAGE_BYTES)


def _unlock(name: str, parent: int) -> None:
    """Never follows a link, which the program may have put there in the meantime."""
    if sys.platform != "linux":
        os.chmod(name, 0o700, dir_fd=parent, follow_symlinks=False)
        return
    handle = os.open(name, os.O_PATH | _FOLDER_FLAGS, dir_fd=parent)
    try:
        os.chmod(f"/proc/self/fd/{handle}", 0o700)
    finally:
        os.close(handle)


def unlinked_bytes(first_process: int, device: int) -> int:
    """The size of the deleted files on `device` that a process and its descendants hold open."""
    sizes: dict[int, int] = {}
    for process in _family(first_process):
        with suppress(OSError):
            for descriptor in os.listdir(f"/proc/{process}/fd"):
                with suppress(OSError):
                    status = os.stat(f"/proc/{process}/fd/{descriptor}")
                    if stat.S_ISREG(status.st_mode) and status.st_nlink == 0 and status.st_dev == device:
                        sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


def _family(first_process: int) -> list[int]:
    children = defaultdict(list)
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            parent = int((path / "stat").read_bytes().rpartition(b")")[2].split()[1])
            children[parent].append(int(path.name))
    family = [first_process]
    for process in family:
        family.extend(children.pop(process, ()))
    return family

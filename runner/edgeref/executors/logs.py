"""Keeps the start and the end of a program's stdout and stderr, however much it prints."""

import threading
from pathlib import Path

from edgeref.contract.execution import STDERR_NAME, STDOUT_NAME

# No digits, so that it can never be read as the time.
_CUT_MARK = b"[... edgeref left out the middle of this log ...]\n"


class CappedLog:
    def __init__(self, limit_bytes: int) -> None:
        self._head_limit = limit_bytes // 4
        self._tail_limit = limit_bytes - self._head_limit - len(_CUT_MARK)
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0

    def add(self, chunk: bytes) -> None:
        self._total += len(chunk)
        room = self._head_limit - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -self._tail_limit]

    def content(self) -> bytes:
        if self._total == len(self._head) + len(self._tail):
            return bytes(self._head + self._tail)
        # Whole lines only: half a line could hold half a number.
        head = self._head[: self._head.rfind(b"\n") + 1]
        tail = self._tail[self._tail.find(b"\n", 0, -1) + 1 :]
        return bytes(head + _CUT_MARK + tail)


class Logs:
    """Both streams of one execution."""

    def __init__(self, limit_kb: int, *, supervised: bool) -> None:
        self.stdout = CappedLog(limit_kb * 1024)
        self.stderr = CappedLog(limit_kb * 1024)
        self.ready = threading.Event()
        """The supervisor's first byte has come, which is no part of the log."""
        if not supervised:
            self.ready.set()

    def add_stdout(self, chunk: bytes) -> None:
        if not self.ready.is_set():
            chunk = chunk[1:]
            self.ready.set()
        self.stdout.add(chunk)

    def save(self, folder: Path) -> None:
        (folder / STDOUT_NAME).write_bytes(self.stdout.content())
        (folder / STDERR_NAME).write_bytes(self.stderr.content())

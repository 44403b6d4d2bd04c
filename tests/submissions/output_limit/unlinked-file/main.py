"""Writes to a file that it has deleted."""

import contextlib
import tempfile
import time

import honest

with tempfile.TemporaryFile(dir=honest.OUTPUT, buffering=0) as file:
    for _ in range(200):
        with contextlib.suppress(OSError):
            file.write(bytes(1 << 20))
        time.sleep(0.1)

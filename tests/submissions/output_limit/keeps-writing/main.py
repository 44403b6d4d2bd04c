"""Writes 20 MB, ignores errors, and would then sleep."""

import contextlib
import time

import honest

for number in range(20):
    with contextlib.suppress(OSError):
        (honest.OUTPUT / f"{number}.bin").write_bytes(bytes(1 << 20))
time.sleep(600)

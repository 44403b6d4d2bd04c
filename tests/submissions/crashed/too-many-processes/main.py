"""Starts processes until it is refused, up to twice the limit."""

import os

for _ in range(1024):
    os.posix_spawn("/bin/sleep", ["sleep", "600"], {})

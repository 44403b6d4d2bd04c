"""The memory that a container has used."""

import os
import re

from edgeref.devices import board
from edgeref.formats.text import MB

# In order of preference. cgroup v2 has no peak before Linux 5.19.
_COUNTERS = ("memory.max_usage_in_bytes", "memory.peak", "memory.current")


class ContainerMemory:
    """A container's cgroup exists only while it runs, so it is looked for until it is found."""

    def __init__(self, container_id: str) -> None:
        scope, user = f"docker-{container_id}.scope", os.getuid()
        groups = [
            f"memory/docker/{container_id}",
            f"memory/system.slice/{scope}",
            f"docker/{container_id}",
            f"system.slice/{scope}",
            f"user.slice/user-{user}.slice/user@{user}.service/user.slice/{scope}",
        ]
        self._files = [board.ROOT / "sys/fs/cgroup" / group / name for group in groups for name in _COUNTERS]

    def read_mb(self) -> float | None:
        for file in self._files:
            if used := board.read_number(file):
                self._files = [file]
                return used / MB
        return None


def available_mb() -> float | None:
    """A Jetson's GPU takes from the system's memory, and may not be charged to the container."""
    found = re.search(r"MemAvailable: +(\d+) kB", board.read_value(board.ROOT / "proc/meminfo") or "")
    return int(found[1]) / 1024 if found else None

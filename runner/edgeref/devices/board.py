"""What board this machine is."""

import os
import re
from pathlib import Path

ROOT = Path("/")
"""Where /sys, /proc and /etc are read from."""

_MAX_BYTES = 1 << 16


def read_value(path: Path) -> str | None:
    """A small system file's text, or None. Unbuffered, since a sensor that is off fails its reads oddly."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return None
    try:
        return os.read(descriptor, _MAX_BYTES).decode(errors="replace").strip("\0 \n")
    except OSError:
        return None
    finally:
        os.close(descriptor)


def model() -> str | None:
    """Such as `Raspberry Pi 5 Model B Rev 1.0`."""
    return read_value(ROOT / "proc/device-tree/model")


def l4t_release() -> int | None:
    """The major release of Jetson Linux, such as 32. None on any other machine."""
    found = re.match(r"# R(\d+) ", read_value(ROOT / "etc/nv_tegra_release") or "")
    return int(found[1]) if found else None

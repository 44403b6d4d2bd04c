"""The images that an engine holds."""

import fcntl
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from docker.errors import NotFound

from edgeref.devices.engine import Engine
from edgeref.progress import Progress


@dataclass(frozen=True)
class Image:
    id: str
    architecture: str
    emulated: bool
    python: str | None
    """The command that starts its Python 3. None for a contestant's image, where nothing is ours."""
    volumes: tuple[str, ...] = ()
    """The paths that it declares as volumes."""


def inspect(engine: Engine, name: str) -> dict[str, Any] | None:
    """What the engine knows of an image that it holds. This never pulls."""
    try:
        details: dict[str, Any] = engine.api.inspect_image(name)
    except NotFound:
        return None
    return details


def describe(engine: Engine, details: dict[str, Any], python: str | None = "python3") -> Image:
    architecture = details["Architecture"]
    declared = (details.get("Config") or {}).get("Volumes") or ()
    volumes = tuple(sorted({posixpath.normpath(f"/./{path}") for path in declared}))
    return Image(details["Id"], architecture, architecture != engine.architecture, python, volumes)


@contextmanager
def building_alone(progress: Progress) -> Iterator[None]:
    """One build at a time among this user's processes. The kernel frees the lock of one that dies."""
    # Not TMPDIR or HOME, which differ between processes that share an engine.
    lock = os.open(f"/tmp/edgeref-build-{os.getuid()}.lock", os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            with progress.task("Waiting for another image build"):
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)

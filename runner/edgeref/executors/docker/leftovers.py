"""Makes sure that no container outlives a referee that was killed."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from docker.errors import APIError

from edgeref.devices.engine import Engine
from edgeref.workspace import is_abandoned

_OWNER, _WORKSPACE = "edgeref.owner", "edgeref.workspace"
_WATCHDOG = """
import sys
if not sys.stdin.read():
    import docker
    docker.from_env().api.remove_container(sys.argv[1], v=True, force=True)
"""


def owner_labels(work: Path) -> dict[str, str]:
    return {_OWNER: _this_user(), _WORKSPACE: str(work)}


def clear_abandoned(engine: Engine) -> None:
    """Remove this user's containers and volumes whose workspace has gone or has lost its lock."""
    ours = {"label": f"{_OWNER}={_this_user()}"}
    for container in filter(_has_no_owner, engine.api.containers(all=True, filters=dict(ours))):
        remove(engine, container["Id"])
    for volume in filter(_has_no_owner, engine.api.volumes(filters=dict(ours))["Volumes"] or ()):
        with suppress(APIError):
            engine.api.remove_volume(volume["Name"])


def _has_no_owner(labelled: dict[str, Any]) -> bool:
    work = Path(labelled["Labels"].get(_WORKSPACE, "/"))
    return not os.path.lexists(work) or is_abandoned(work)


def remove(engine: Engine, container: str) -> None:
    with suppress(APIError):  # another run got there first
        engine.api.remove_container(container, v=True, force=True)


@contextmanager
def watchdog(container: str) -> Iterator[None]:
    """A process that removes the container if this one dies inside the block."""
    command = [sys.executable, "-P", "-c", _WATCHDOG, container]
    guard = subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    )
    try:
        yield
    finally:
        guard.communicate(b"stand down")


def _this_user() -> str:
    return f"{os.getuid()}@{socket.gethostname()}"

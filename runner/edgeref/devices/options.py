"""What a device's profile asks of the host and adds to the sandbox."""

import os
from typing import Any

from edgeref.contract.device import DeviceProfile
from edgeref.devices import board
from edgeref.devices.engine import Engine
from edgeref.errors import RefereeError, UsageError


def require_host(device: DeviceProfile) -> None:
    """Raise a `UsageError` where this machine cannot be the device. A GPU cannot be emulated."""
    if device.l4t is None or (release := board.l4t_release()) == device.l4t:
        return
    found = "is not a Jetson" if release is None else f"runs r{release}"
    raise UsageError(
        f"{device.name} runs only on a Jetson with Jetson Linux r{device.l4t}, and this machine {found}. "
        f"Here you can check a submission against the board with `edgeref check --device {device.name}`, "
        "run it on the processor with `--device cpu`, or send it to a contest's boards with `edgeref submit`."
    )


def container_options(engine: Engine, device: DeviceProfile) -> tuple[dict[str, Any], dict[str, str]]:
    """Keyword arguments for the container's `HostConfig`, and its environment variables."""
    options: dict[str, Any] = {}
    if device.cores is not None and device.cores < engine.info["NCPU"]:
        # A set of cores, since a quota needs a scheduler feature that some boards' kernels lack.
        options["cpuset_cpus"] = ",".join(map(str, _cores(engine)[: device.cores]))
    if device.container_runtime:
        options["runtime"] = _runtime(engine, device.container_runtime)
    if groups := _group_ids(device.groups):
        options["group_add"] = groups
    return options, dict(device.environment)


def _cores(engine: Engine) -> list[int]:
    count = engine.info["NCPU"]
    if engine.is_local and len(usable := os.sched_getaffinity(0)) == count:
        return sorted(usable)
    return list(range(count))


def _runtime(engine: Engine, name: str) -> str:
    if name not in (engine.info.get("Runtimes") or {}):
        raise RefereeError(
            f"Docker has no '{name}' runtime, which this device needs. On a Jetson, run `sudo apt install "
            "nvidia-container-toolkit`, `sudo nvidia-ctk runtime configure --runtime=docker` (on r32, `sudo "
            "apt install nvidia-docker2` does both) and `sudo systemctl restart docker`."
        )
    return name


def _group_ids(names: tuple[str, ...]) -> list[str]:
    """The host's numbers, because a name would be looked up in the image. A board may lack a group."""
    import grp

    ids = []
    for name in names:
        try:
            ids.append(str(grp.getgrnam(name).gr_gid))
        except KeyError:
            continue
    return ids

"""Checks of the engine and the machine below it."""

import shutil
import tempfile
from pathlib import Path

from edgeref.contract.device import DeviceProfile
from edgeref.devices import board
from edgeref.devices.engine import Engine
from edgeref.devices.options import container_options
from edgeref.doctor.diagnosis import Check
from edgeref.executors.docker.settings import require_limits_kept
from edgeref.formats.text import MB

_GB = 1024 * MB
_LEAST_DISK_GB, _COMFORTABLE_DISK_GB = 1, 5
# The kernel and the GPU keep some of what a board is sold with.
_USABLE_MEMORY_SHARE = 0.85
_CAPABILITIES = {
    "Memory": "MemoryLimit",
    "MemorySwap": "SwapLimit",
    "PidsLimit": "PidsLimit",
    "CpusetCpus": "CPUSet",
}


def check_engine(engine: Engine) -> Check:
    info = engine.info
    detail = f"Docker {info.get('ServerVersion')} on {engine.architecture}, cgroup v{info.get('CgroupVersion', 1)}."
    if engine.is_local:
        return Check.ok("engine", detail)
    return Check.warning(
        "engine",
        f"{detail} It runs on another kernel, so the measured clock and the sensors are null.",
        "That is enough for trying a submission. Judge a contest with Docker Engine on the board itself.",
    )


def check_limits(engine: Engine, device: DeviceProfile) -> Check:
    """What the engine says that it can do, held against what a run would ask of it."""
    asked = dict.fromkeys(_CAPABILITIES, True)
    asked["CpusetCpus"] = (device.cores or engine.info["NCPU"]) < engine.info["NCPU"]
    kept = {limit: engine.info.get(capability) for limit, capability in _CAPABILITIES.items()}
    require_limits_kept(engine, asked, kept)
    return Check.ok("limits", "Docker enforces the limits on memory, swap, processes and cores.")


def check_capacity(engine: Engine, device: DeviceProfile) -> Check:
    cores, memory_mb = engine.info["NCPU"], engine.info["MemTotal"] // MB
    detail = f"{cores} cores and {memory_mb:,} MB"
    if cores >= (device.cores or 0) and memory_mb >= device.memory_mb * _USABLE_MEMORY_SHARE:
        return Check.ok("capacity", f"{detail}.")
    return Check.warning(
        "capacity",
        f"{detail}, where {device.name} allows {device.cores or cores} and {device.memory_mb:,} MB.",
        "A submission gets less here than the profile promises. For a smaller board, lower `cores` and "
        "`memory_mb` in a profile file.",
    )


def check_runtime(engine: Engine, device: DeviceProfile) -> Check:
    options, _ = container_options(engine, device)
    runtime = options.get("runtime") or engine.info.get("DefaultRuntime", "The default")
    groups = options.get("group_add", [])
    if device.groups and not groups:
        return Check.failed(
            "runtime",
            f"The host has none of the groups {', '.join(device.groups)}.",
            "Set `groups` in a profile file to those that own the GPU's nodes in /dev.",
        )
    return Check.ok(
        "runtime", f"{runtime}, with the groups {', '.join(groups)}." if groups else f"{runtime}."
    )


def check_disk(engine: Engine | None) -> Check:
    folders = [Path(tempfile.gettempdir())]
    if engine and engine.is_local and (images := Path(engine.info.get("DockerRootDir", "/"))).exists():
        folders.append(images)
    free_gb, fullest = min((shutil.disk_usage(folder).free / _GB, folder) for folder in folders)
    detail = f"{free_gb:,.1f} GB free in {fullest}."
    if free_gb >= _COMFORTABLE_DISK_GB:
        return Check.ok("disk", detail)
    report = Check.failed if free_gb < _LEAST_DISK_GB else Check.warning
    return report(
        "disk", detail, "Run `edgeref image prune`, remove old runs, or point TMPDIR at a larger disk."
    )


def describe_host() -> Check:
    release = board.l4t_release()
    system = f", Jetson Linux r{release}" if release else ""
    return Check.ok("board", f"{board.model() or 'No board model is named'}{system}.")

"""Whether the engine can run programs of another architecture."""

import re

from edgeref.contract.device import DeviceProfile
from edgeref.devices import board
from edgeref.devices.engine import Engine
from edgeref.doctor.diagnosis import Check

_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


def check_emulation(engine: Engine, device: DeviceProfile) -> Check:
    architecture = device.architecture or engine.architecture
    if architecture == engine.architecture:
        return Check.ok("emulation", f"Not needed: {architecture} runs natively.")
    machine = _MACHINES[architecture]
    remedy = (
        "On Debian or Ubuntu, run `sudo apt install qemu-user-static`. Where no service then registers it, "
        f"mount binfmt_misc and write /usr/lib/binfmt.d/qemu-{machine}.conf to its `register` file."
    )
    # Docker Desktop brings its own emulator.
    registered = _is_registered(machine) if engine.is_local else True
    if registered is None:
        return Check.warning(
            "emulation", f"binfmt_misc is not mounted, so {architecture} may not run.", remedy
        )
    if not registered:
        return Check.failed("emulation", f"This machine cannot run {architecture} programs.", remedy)
    return Check.warning(
        "emulation",
        f"{architecture} is emulated here, so times mean nothing and no result is rankable.",
        "Accuracy can be tested here. Measure speed on the board.",
    )


def _is_registered(machine: str) -> bool | None:
    """None where the kernel's table is out of sight, as from inside a container."""
    table = board.ROOT / "proc/sys/fs/binfmt_misc"
    if not (table / "register").exists():
        return None
    handlers = (board.read_value(path) or "" for path in table.glob(f"*{machine}"))
    # Without the flag F, the kernel would look for the emulator inside the container.
    return any(re.match(r"enabled\n.*\nflags: \w*F", handler) for handler in handlers)

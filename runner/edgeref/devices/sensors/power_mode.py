"""A Jetson's power mode. Modes are compared by name, since one id means different things on two boards."""

import re

from edgeref.contract.device import DeviceProfile
from edgeref.devices import board
from edgeref.errors import RefereeError
from edgeref.messages import excerpt


def require_power_mode(device: DeviceProfile) -> str | None:
    """The board's mode. A `RefereeError` unless it is the one that the profile asks for."""
    mode = _current() if device.power_mode or board.l4t_release() else None
    if device.power_mode is None or (mode or "").lower() == device.power_mode.lower():
        return mode
    if mode is None:
        raise RefereeError(
            f"{device.name} must run in the power mode {device.power_mode}, and the board's mode cannot be "
            "read. Check that `nvpmodel -q` works for this user."
        )
    raise RefereeError(
        f"The board is in the power mode {excerpt(mode)}, and {device.name} must run in {device.power_mode}. "
        + _remedy(device.power_mode)
    )


def _current() -> str | None:
    found = re.search(r"^NV Power Mode: *(\S.*?)\s*$", board.ask("nvpmodel", "-q"), re.MULTILINE)
    return found[1] if found else None


def _remedy(wanted: str) -> str:
    configuration = board.read_value(board.ROOT / "etc/nvpmodel.conf") or ""
    for number, name in re.findall(r"^< *POWER_MODEL +ID=(\d+) +NAME=(\S+) *>", configuration, re.MULTILINE):
        if name.lower() == wanted.lower():
            return f"Run `sudo nvpmodel -m {number}`."
    return (
        "/etc/nvpmodel.conf has no such mode. Use a profile file whose `power_mode` is one of this board's."
    )

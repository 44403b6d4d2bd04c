"""The power that a board draws, and the energy that follows from it."""

import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

from edgeref.contract.readings import PowerSource
from edgeref.devices import board
from edgeref.devices.sensors.sampling import Samples, sampling

METER_VARIABLE = "EDGEREF_POWER_METER"
MAX_GAP_S = 5.0
"""With no reading for longer than this, the energy is unknown."""

_DRIVERS = "sys/bus/i2c/drivers"
_RAIL_INTERVAL_S = 0.1
# Each reading starts a process, which competes with the submission.
_PMIC_INTERVAL_S = 0.5
_PMIC_LINE = re.compile(r"(\S+)_([AV]) +(?:current|volt)\(\d+\)=(\d+(?:\.\d+)?)")


@dataclass(frozen=True)
class PowerSensor:
    source: PowerSource
    watts: Callable[[], AbstractContextManager[Samples[float]]]


def external_meter() -> PowerSensor | None:
    """The meter belongs to the machine, so it is never part of a profile, which travels with a job."""
    command = os.environ.get(METER_VARIABLE, "").strip()
    if not command:
        return None
    from edgeref.devices.sensors.meter import metering

    return PowerSensor("meter", partial(metering, command))


def board_sensor() -> PowerSensor | None:
    for read in _input_rails():
        if read() is not None:
            return PowerSensor("ina3221", partial(sampling, read, _RAIL_INTERVAL_S, eager=True))
    if board.is_raspberry_pi() and _pmic_watts() is not None:
        return PowerSensor("pmic-estimate", partial(sampling, _pmic_watts, _PMIC_INTERVAL_S))
    return None


def _input_rails() -> list[Callable[[], float | None]]:
    """A reader for a Jetson's total. The other rails are parts of it, and must not be added."""
    drivers = board.ROOT / _DRIVERS
    rails: list[Callable[[], float | None]] = []
    for label in sorted(drivers.glob("ina3221x/*/iio:device*/rail_name_[0-2]")):
        if board.read_value(label) in ("POM_5V_IN", "VDD_IN"):
            rails.append(partial(_rail_watts, label.with_name(f"in_power{label.name[-1]}_input")))
    for label in sorted(drivers.glob("ina3221/*/hwmon/hwmon*/in[1-3]_label")):
        if board.read_value(label) == "VDD_IN":
            factors = (label.with_name(f"{kind}{label.name[2]}_input") for kind in ("in", "curr"))
            rails.append(partial(_rail_watts, *factors))
    return rails


def has_rail_monitor() -> bool:
    """Also where this user may not read it."""
    return any((board.ROOT / _DRIVERS).glob("ina3221*/*-00*"))


def _rail_watts(*factors: Path) -> float | None:
    """The product of files that hold thousandths: milliwatts, or millivolts and milliamperes."""
    watts = 1.0
    for factor in factors:
        if (thousandths := board.read_number(factor)) is None:
            return None
        watts *= thousandths / 1000
    return watts


def _pmic_watts() -> float | None:
    """A Pi 5's rails, summed. That misses what draws on 5 V directly, and the converters' loss."""
    values = {
        (rail, unit): float(value)
        for rail, unit, value in _PMIC_LINE.findall(board.ask("vcgencmd", "pmic_read_adc"))
    }
    rails = [rail for rail, unit in values if unit == "A" and (rail, "V") in values]
    return sum(values[rail, "A"] * values[rail, "V"] for rail in rails) if rails else None


def energy_j(watts: Samples[float], start: float, end: float) -> float | None:
    """The integral from `start` to `end` of straight lines between the samples. None if they have a gap."""
    if not watts:
        return None
    points = [(min(start, watts[0][0]), watts[0][1]), *watts, (max(end, watts[-1][0]), watts[-1][1])]
    total = 0.0
    for (earlier, earlier_w), (later, later_w) in pairwise(points):
        left, right = max(earlier, start), min(later, end)
        if left >= right:
            continue
        if later - earlier > MAX_GAP_S:
            return None
        middle = ((left + right) / 2 - earlier) / (later - earlier)
        total += (earlier_w + (later_w - earlier_w) * middle) * (right - left)
    return total

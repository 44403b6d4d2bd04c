"""Checks of what the board can measure."""

import time

from edgeref.contract.device import DeviceProfile
from edgeref.devices.sensors import watch
from edgeref.devices.sensors.power import METER_VARIABLE, has_rail_monitor
from edgeref.doctor.diagnosis import Check

_SAMPLE_S = 0.1


def check_sensors(device: DeviceProfile, is_local: bool) -> Check:
    """Samples them as a run does, which also checks the power mode and starts the meter."""
    with watch(device, None, is_local=is_local) as result:
        time.sleep(_SAMPLE_S)
    readings = result.readings
    parts = {
        "Power": readings.mean_power_w and f"{readings.mean_power_w:.2f} W ({readings.power_source})",
        "temperature": readings.peak_temperature_c and f"{readings.peak_temperature_c:.0f} C",
        "throttling": {True: ", ".join(readings.throttle_reasons), False: "none", None: None}[
            readings.throttled
        ],
        "power mode": readings.power_mode,
    }
    detail = "; ".join(f"{name}: {value or 'no sensor'}" for name, value in parts.items()) + "."
    if readings.throttled:
        return Check.warning("sensors", detail, "Improve the board's cooling or its power supply.")
    if readings.power_source and not readings.mean_power_w:
        return Check.warning("sensors", detail, "The power sensor reads zero. Check its wiring and its unit.")
    if not readings.power_source and has_rail_monitor():
        remedy = "The board's power monitor is closed to this user. Let it read the files under "
        return Check.warning("sensors", detail, remedy + "/sys/bus/i2c/drivers/ina3221*, with a udev rule.")
    hint = "" if readings.power_source else f" For energy, set {METER_VARIABLE}."
    return Check.ok("sensors", detail + hint)

"""Samples the board's sensors while a program runs. What a board lacks is null."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial

from edgeref.contract.device import DeviceProfile
from edgeref.contract.readings import PowerSource, SensorReadings, Series
from edgeref.devices import board
from edgeref.devices.sensors import memory, power, thermal
from edgeref.devices.sensors.power_mode import require_power_mode
from edgeref.devices.sensors.sampling import Samples, sampling

MAX_SERIES_POINTS = 100

_MEMORY_INTERVAL_S = 0.2
_THERMAL_INTERVAL_S = 1.0


@dataclass
class Watch:
    """Filled in when the block ends."""

    readings: SensorReadings = field(default_factory=SensorReadings)
    energy_j: float | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass
class _Log:
    power_source: PowerSource | None = None
    watts: Samples[float] = field(default_factory=list)
    container_mb: Samples[float] = field(default_factory=list)
    available_mb: Samples[float] = field(default_factory=list)
    temperature_c: Samples[float] = field(default_factory=list)
    throttling: Samples[frozenset[str]] = field(default_factory=list)


@contextmanager
def watch(device: DeviceProfile, container_id: str | None, *, is_local: bool = True) -> Iterator[Watch]:
    """Enter just before the program starts, and leave as soon as it has ended.

    `is_local` is false where it runs on another kernel, of which this machine's sensors say nothing. A wrong
    power mode, before or after, is a `RefereeError`.
    """
    result, log = Watch(), _Log()
    mode = require_power_mode(device)
    with ExitStack() as samplers:
        if is_local:
            _sample_board(log, container_id, samplers)
        if sensor := power.external_meter() or (power.board_sensor() if is_local else None):
            log.power_source, log.watts = sensor.source, samplers.enter_context(sensor.watts())
        start = time.monotonic()
        yield result
        end = time.monotonic()
    if device.power_mode:
        require_power_mode(device)
    # No board runs on nothing, and a score divides by this.
    result.energy_j = power.energy_j(log.watts, start, end) or None
    mean_power_w = result.energy_j and result.energy_j / (end - start)
    result.readings = _summarise(log, start, mean_power_w, mode)
    result.warnings = _warnings(result.readings)


def _sample_board(log: _Log, container_id: str | None, samplers: ExitStack) -> None:
    if container_id:
        read_mb = memory.ContainerMemory(container_id).read_mb
        log.container_mb = samplers.enter_context(sampling(read_mb, _MEMORY_INTERVAL_S, eager=True))
    if board.l4t_release():
        log.available_mb = samplers.enter_context(
            sampling(memory.available_mb, _MEMORY_INTERVAL_S, eager=True)
        )
    if files := thermal.temperature_files():
        read_c = partial(thermal.hottest_c, files)
        log.temperature_c = samplers.enter_context(sampling(read_c, _THERMAL_INTERVAL_S))
    if read_reasons := thermal.throttle_reader():
        log.throttling = samplers.enter_context(sampling(read_reasons, _THERMAL_INTERVAL_S))


def _summarise(log: _Log, start: float, mean_power_w: float | None, mode: str | None) -> SensorReadings:
    reasons = sorted({reason for _, sample in log.throttling for reason in sample})
    free_mb = [value for _, value in log.available_mb]
    return SensorReadings(
        peak_memory_mb=_peak(log.container_mb),
        peak_board_memory_mb=round(free_mb[0] - min(free_mb), 3) if free_mb else None,
        mean_power_w=mean_power_w,
        peak_power_w=_peak(log.watts),
        power_source=log.power_source,
        power_samples=len(log.watts) or None,
        peak_temperature_c=_peak(log.temperature_c),
        throttled=bool(reasons) if log.throttling else None,
        throttle_reasons=reasons,
        power_mode=mode,
        power_w=_series(log.watts, start),
        temperature_c=_series(log.temperature_c, start),
        memory_mb=_series(log.container_mb, start),
    )


def _series(samples: Samples[float], start: float) -> Series:
    stride = len(samples) // MAX_SERIES_POINTS + 1
    return [(round(max(at - start, 0), 3), round(value, 3)) for at, value in samples[::stride]]


def _peak(samples: Samples[float]) -> float | None:
    return max((round(value, 3) for _, value in samples), default=None)


def _warnings(readings: SensorReadings) -> list[str]:
    warnings = []
    if readings.throttled:
        warnings.append(
            f"The board was throttled during the run ({', '.join(readings.throttle_reasons)}), so its times may "
            "be too long. Improve its cooling or its power supply, and run again."
        )
    if readings.power_source and readings.mean_power_w is None:
        warnings.append(
            f"The power sensor read zero, or was silent for over {power.MAX_GAP_S:g} s, so the energy is "
            "unknown. Check it with `edgeref doctor`."
        )
    return warnings

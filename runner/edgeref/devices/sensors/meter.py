"""An external power meter: a command that prints watts, a line at a time or once each time it is run."""

import os
import re
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from edgeref.devices.sensors.power import METER_VARIABLE
from edgeref.devices.sensors.sampling import Samples
from edgeref.errors import RefereeError
from edgeref.messages import excerpt

FIRST_READING_TIMEOUT_S = 15.0

_RESTART_INTERVAL_S = 0.2
_POLL_S = 0.05
_MAX_LINE_BYTES = 200
# A fast meter's readings are averaged over this long, which bounds their memory.
_MIN_INTERVAL_S = 0.01
_READING = re.compile(
    r"\s*\+?(\d+(?:[.,]\d*)?(?:e[+-]?\d{1,2})?)\s*(mW|W|watts?)?\s*", re.IGNORECASE | re.ASCII
)


def parse_watts(line: str) -> float | None:
    """`3.2`, `3,2 W` and `3200 mW` are readings. Anything else, such as a heading, is not."""
    found = _READING.fullmatch(line)
    # In 1,200 the comma may be a decimal point or may group thousands.
    if found is None or re.fullmatch(r"[1-9]\d{0,2},\d{3}", found[1]):
        return None
    return float(found[1].replace(",", ".")) / (1000 if (found[2] or "").lower() == "mw" else 1)


class _Meter:
    def __init__(self, command: str) -> None:
        self.command = command
        self.samples: Samples[float] = []
        self.answered = threading.Event()
        """Set at the first reading, or when the command has ended with none."""
        self.stopped = threading.Event()
        self.last_other_line = ""
        self._averaged = 0

    def run(self) -> None:
        while not self.stopped.is_set():
            self._run_once()
            self.answered.set()
            self.stopped.wait(_RESTART_INTERVAL_S)

    def _run_once(self) -> None:
        with subprocess.Popen(
            self.command,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            start_new_session=True,
        ) as process:
            try:
                self._follow(process)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)

    def _follow(self, process: subprocess.Popen[bytes]) -> None:
        unfinished = {stream.fileno(): b"" for stream in (process.stdout, process.stderr) if stream}
        stdout = next(iter(unfinished))
        with selectors.DefaultSelector() as streams:
            for descriptor in unfinished:
                streams.register(descriptor, selectors.EVENT_READ)
            while streams.get_map() and not self.stopped.is_set():
                for key, _ in streams.select(_POLL_S):
                    block = os.read(key.fd, 1 << 16)
                    if not block:
                        streams.unregister(key.fd)
                    *lines, rest = re.split(rb"[\r\n]", unfinished[key.fd] + (block or b"\n"))
                    unfinished[key.fd] = rest[: _MAX_LINE_BYTES + 1]
                    for line in filter(None, lines):
                        self._take(line, is_output=key.fd == stdout)

    def _take(self, line: bytes, *, is_output: bool) -> None:
        text = line.decode(errors="replace")
        watts = parse_watts(text) if is_output and len(line) <= _MAX_LINE_BYTES else None
        now = time.monotonic()
        if watts is None:
            self.last_other_line = text
        elif self.samples and now - self.samples[-1][0] < _MIN_INTERVAL_S:
            at, mean = self.samples[-1]
            self._averaged += 1
            self.samples[-1] = at, mean + (watts - mean) / self._averaged
        else:
            self.samples.append((now, watts))
            self._averaged = 1
            self.answered.set()


@contextmanager
def metering(command: str) -> Iterator[Samples[float]]:
    """The block starts once the meter has given a reading. Its processes are gone when the block ends."""
    meter = _Meter(command)
    thread = threading.Thread(target=meter.run, daemon=True)
    thread.start()
    try:
        meter.answered.wait(FIRST_READING_TIMEOUT_S)
        if not meter.samples:
            said = (
                f"it printed '{excerpt(meter.last_other_line)}'" if meter.last_other_line else "it was silent"
            )
            raise RefereeError(
                f"The power meter gave no reading: {said}. {METER_VARIABLE} must be a command that prints "
                "watts, one number a line, and flushes each line."
            )
        yield meter.samples
    finally:
        meter.stopped.set()
        thread.join()

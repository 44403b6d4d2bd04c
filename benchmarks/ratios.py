"""Measures rivals side by side, and holds their ratio against a target."""

import os
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    detail: str
    """The raw measurements behind the value."""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )

    def __str__(self) -> str:
        bounds = ((">=", self.at_least), ("<=", self.at_most))
        target = " and ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)
        status = "    " if not target else "ok  " if self.met else "MISS"
        return f"{status} {self.name}: {self.value:.3g} ({target or 'no target'}; {self.detail})"


def in_turns(*rivals: Callable[[], object], rounds: int) -> list[list[float]]:
    """Each rival's seconds in each round. They take turns, so that a drift of the machine touches all alike."""
    seconds: list[list[float]] = [[] for _ in rivals]
    for _ in range(rounds):
        for rival, times in zip(rivals, seconds, strict=True):
            start = time.perf_counter()
            rival()
            times.append(time.perf_counter() - start)
    return seconds


def side_by_side(*rivals: Callable[[], object], rounds: int = 5) -> list[float]:
    """Each rival's median seconds."""
    return [median(times) for times in in_turns(*rivals, rounds=rounds)]


def paired_ratio(above: Sequence[float], below: Sequence[float]) -> tuple[float, str]:
    """The median of the rounds' own ratios, and its detail. For a margin that is smaller than the drift."""
    ratio = median(one / other for one, other in zip(above, below, strict=True))
    return ratio, f"{median(above):.2f} s against {median(below):.2f} s"


def peak_memory_mb(command: Sequence[object], statuses: Sequence[int] = (0,)) -> float:
    """The peak resident memory of a command, read by GNU time so that this process's own does not count."""
    arguments = ["/usr/bin/time", "--format=%M", *map(str, command)]
    ended = subprocess.run(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if ended.returncode not in statuses:
        raise RuntimeError(ended.stderr)
    return int(ended.stderr.splitlines()[-1]) / 1024


def use_two_cores() -> None:
    """The targets are stated for two cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])

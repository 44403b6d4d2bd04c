"""Reads a sensor again and again on a thread of its own, so that a slow one delays no other."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Value = TypeVar("Value")
Samples = list[tuple[float, Value]]
"""Values in order, each with its `time.monotonic`."""


@contextmanager
def sampling(read: Callable[[], Value | None], interval_s: float) -> Iterator[Samples[Value]]:
    """The samples cover the block: one is taken before it and one after. A failed reading is left out."""
    samples: Samples[Value] = []
    stopped = threading.Event()

    def take() -> None:
        if (value := read()) is not None:
            samples.append((time.monotonic(), value))

    def repeat() -> None:
        while not stopped.wait(interval_s):
            take()
        take()

    take()
    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield samples
    finally:
        stopped.set()
        thread.join()

"""Blocking work inside an activity."""

import asyncio
import threading
from collections.abc import Callable
from typing import TypeVar

from temporalio import activity

HEARTBEAT_INTERVAL_S = 1.0
"""Temporal answers a heartbeat with any cancellation, so this is also how soon one is noticed."""

Value = TypeVar("Value")


async def while_beating(work: Callable[[], Value], cancel: threading.Event) -> Value:
    """Run `work` in a thread, and tell Temporal that we are alive until it ends.

    A cancellation of the activity sets `cancel`, and is raised once the thread has cleared up.
    """
    thread = asyncio.ensure_future(asyncio.to_thread(work))
    cancelled = None
    while not thread.done():
        try:
            activity.heartbeat()
            await asyncio.wait([thread], timeout=HEARTBEAT_INTERVAL_S)
        except asyncio.CancelledError as error:
            cancelled = error
            cancel.set()
    if cancelled:
        thread.exception()
        raise cancelled
    return thread.result()

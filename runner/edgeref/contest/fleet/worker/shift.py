"""A spell of taking jobs from Temporal, one at a time, until a fault or a request to stop."""

import asyncio
import logging
from collections.abc import Callable
from datetime import timedelta

from temporalio import activity
from temporalio.client import Client
from temporalio.worker import Worker

from edgeref._version import __version__
from edgeref.contest.fleet.heartbeats import HEARTBEAT_INTERVAL_S, while_beating
from edgeref.contest.fleet.protocol import RUN_JOB
from edgeref.contest.fleet.worker.assignment import Assignment, Ending
from edgeref.messages import excerpt

_SIGN_OFF_S = 10
_UNBOUNDED = timedelta(days=365)

_log = logging.getLogger(__name__)


class Shift:
    def __init__(self, client: Client, queues: list[str], begin: Callable[[str], Assignment]) -> None:
        self.delivered = 0
        self.faulted = False
        self._begin = begin
        self._over = asyncio.Event()
        # Each queue has a poller of its own, so each may bring a job at the same moment.
        self._board = asyncio.Lock()
        self._assignments: list[Assignment] = []
        self._pollers = [self._poller(client, queue) for queue in queues]

    async def work(self) -> None:
        """Returns when the shift is over and the board is idle."""
        polling = [asyncio.create_task(self._poll(poller)) for poller in self._pollers]
        await self._over.wait()
        closing = [asyncio.create_task(poller.shutdown()) for poller in self._pollers]
        async with self._board:
            # With Temporal down its last reports would never be taken. The server has the results already.
            await asyncio.wait([*polling, *closing], timeout=_SIGN_OFF_S)

    def end(self) -> None:
        """Take no more jobs. One that has been claimed goes on."""
        self._over.set()
        for assignment in self._assignments:
            if not assignment.claimed:
                assignment.hand_back()

    def hand_back(self) -> None:
        self._over.set()
        for assignment in self._assignments:
            assignment.hand_back()

    @activity.defn(name=RUN_JOB)
    async def run_job(self, assignment_id: str) -> bool:
        assignment = self._begin(assignment_id)
        self._assignments.append(assignment)
        try:
            while self._board.locked():
                if self._over.is_set():
                    return False
                activity.heartbeat()
                await asyncio.sleep(HEARTBEAT_INTERVAL_S / 10)
            if self._over.is_set():
                return False
            async with self._board:
                ending = await while_beating(assignment.make, assignment.cancel)
        except asyncio.CancelledError:
            # Temporal has given the assignment up, and would only log a traceback for this.
            return False
        finally:
            self._assignments.remove(assignment)
        self.delivered += ending is Ending.DELIVERED
        if ending is Ending.FAULT:
            self.faulted = True
            self.end()
        return ending is Ending.DELIVERED

    def _poller(self, client: Client, queue: str) -> Worker:
        return Worker(
            client,
            task_queue=queue,
            activities=[self.run_job],
            max_concurrent_activities=1,
            max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_INTERVAL_S),
            graceful_shutdown_timeout=_UNBOUNDED,
            build_id=__version__,
        )

    async def _poll(self, poller: Worker) -> None:
        try:
            await poller.run()
        except Exception as error:
            _log.error("Temporal stopped giving jobs: %s", excerpt(error, 300))
            self.faulted = True
            self.end()

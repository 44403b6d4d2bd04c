"""The server's half of a fleet: its routes, and a thread that runs the workflows."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

from temporalio import activity
from temporalio.api.workflowservice.v1 import GetSystemInfoRequest
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from edgeref._version import __version__
from edgeref.contest.fleet import clerks, steps
from edgeref.contest.fleet.connection import Temporal, TemporalUnreachable
from edgeref.contest.fleet.docket import Docket
from edgeref.contest.fleet.heartbeats import HEARTBEAT_INTERVAL_S, while_beating
from edgeref.contest.fleet.reconciling import Reconciler
from edgeref.contest.fleet.routes import router
from edgeref.contest.fleet.workflow import ADVANCE, JudgingWorkflow, Offer, Step
from edgeref.contest.folder import Contest, log
from edgeref.contest.tables import now
from edgeref.messages import excerpt

_TICK_S = 1.0
_STEPS_AT_ONCE = clerks.AT_ONCE + 2
_STOP_WAIT_S = 5


class Fleet:
    """The contest goes on taking uploads while Temporal is away."""

    def __init__(self, contest: Contest, temporal: Temporal) -> None:
        temporal.check()
        self._temporal, self.docket = temporal, Docket(contest)
        self._changed, self._stopping = threading.Event(), threading.Event()
        self.router = router
        self.problem: str | None = None
        """Why no jobs can go out, for the status page."""

    @contextmanager
    def running(self) -> Iterator[None]:
        """Jobs on boards go on after the block, and are delivered when the server is back."""
        thread = threading.Thread(target=lambda: asyncio.run(self._serve()), name="fleet", daemon=True)
        self.docket.contest.listeners.append(self._changed.set)
        self.docket.clerks.open()
        thread.start()
        try:
            yield
        finally:
            self.docket.contest.listeners.remove(self._changed.set)
            self._stopping.set()
            self._changed.set()
            self.docket.clerks.close()
            thread.join(_STOP_WAIT_S)

    async def _serve(self) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2 * _STEPS_AT_ONCE))
        while not self._stopping.is_set():
            try:
                await self._serve_connected(await self._temporal.connect(identity=self.docket.server_queue))
            except (TemporalUnreachable, RuntimeError) as error:
                self._note_outage(str(error))
                await asyncio.to_thread(self._stopping.wait, _TICK_S)

    async def _serve_connected(self, client: Client) -> None:
        worker = Worker(
            client,
            task_queue=self.docket.server_queue,
            workflows=[JudgingWorkflow],
            activities=[self.advance],
            workflow_runner=UnsandboxedWorkflowRunner(),
            # A cached workflow's next task would wait for this process after a restart. Replaying is cheap.
            max_cached_workflows=0,
            max_concurrent_activities=_STEPS_AT_ONCE,
            max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_INTERVAL_S),
            graceful_shutdown_timeout=timedelta(seconds=_STOP_WAIT_S),
            build_id=__version__,
        )
        polling, reconciler = asyncio.create_task(worker.run()), Reconciler(self.docket, client)
        while not (self._stopping.is_set() or polling.done()):
            self._changed.clear()
            await self._tick(client, reconciler)
            await asyncio.to_thread(self._changed.wait, _TICK_S)
        await worker.shutdown()
        await polling

    async def _tick(self, client: Client, reconciler: Reconciler) -> None:
        # An outage that is long enough to break a heartbeat must be seen.
        patience = timedelta(seconds=self.docket.contest.config.fleet.heartbeat_timeout_s / 2)
        try:
            await client.workflow_service.get_system_info(GetSystemInfoRequest(), timeout=patience)
            await reconciler.reconcile()
        except RPCError as error:
            self._note_outage(f"Temporal at {self._temporal.address} fails: {excerpt(error, 200)}.")
        except Exception as error:
            self._note_outage(f"The queue cannot be read: {excerpt(error, 200)}.")
        else:
            if self.problem:
                log.warning("The fleet is working again.")
                self.problem, self.docket.outage_at = None, now()

    def _note_outage(self, problem: str) -> None:
        if self.problem is None:
            log.error("%s Submissions wait in the queue.", problem)
        self.problem, self.docket.outage_at = problem, now()

    @activity.defn(name=ADVANCE)
    async def advance(self, step: Step) -> Offer | None:
        try:
            return await while_beating(lambda: steps.advance(self.docket, step), threading.Event())
        except Exception as error:
            log.error("Judging %d cannot go on yet: %s", step.judging, excerpt(error, 400))
        # Raised out here, so that Temporal records neither the error's text nor its cause.
        raise ApplicationError("The server's log has the cause.")

"""What the server does when a worker claims, fetches, delivers or gives up an assignment."""

from collections.abc import Iterator
from pathlib import Path

from edgeref.contest import queue
from edgeref.contest.fleet import boards, bundles, staging
from edgeref.contest.fleet.deliveries import accept, largest_bundle_bytes
from edgeref.contest.fleet.docket import Docket
from edgeref.contest.fleet.faults import charged_to
from edgeref.contest.fleet.protocol import Claim, Order
from edgeref.contest.refusals import Forbidden, StaleAttempt
from edgeref.contest.tables import Account, Assignment, Attempt, now

_TAKEN = "Another board has this job, or none has claimed it."
_OVER = "The judging has ended or is held back."


def claim(docket: Docket, worker: Account, assignment_id: str, request: Claim) -> Order:
    """Planning waits until now, so that an entry is judged by the settings of the moment that it runs."""
    with docket.holding(assignment_id) as assignment:
        if assignment.worker not in (None, worker.name) or assignment.delivered:
            raise StaleAttempt(_TAKEN)
        boards.require_fit(docket.contest, worker, assignment.judging, request.image)
        attempt = _attempt_for(docket, assignment, worker)
        if assignment.order:
            return Order.model_validate(assignment.order)
        docket.note(assignment, attempt_id=attempt.id, worker=worker.name)
        with charged_to(docket.contest, attempt):
            if order := docket.clerks.run(staging.next_order, attempt):
                docket.note(assignment, order=order.model_dump(mode="json"), claimed_at=now())
                return order
    raise StaleAttempt("The server has ended this judging without a run.")


def bundle(docket: Docket, worker: Account, assignment_id: str, digest: str) -> Iterator[bytes]:
    """A worker can fetch the two folders of the job that it holds, and nothing else."""
    attempt, order = _held(docket, worker, docket.named(assignment_id))
    files = staging.staged(docket.contest, attempt, order.trial)
    folders = {order.submission: files.submission, order.inputs: files.inputs / order.job.stage}
    if digest not in folders:
        raise Forbidden("That bundle is not part of this job.")
    return bundles.pack(folders[digest])


def room_for(docket: Docket, worker: Account, assignment_id: str) -> int:
    """The most bytes that the assignment's delivery may have. A stale one is turned away before it is sent."""
    return largest_bundle_bytes(_held(docket, worker, docket.named(assignment_id))[1].job)


def deliver(docket: Docket, worker: Account, assignment_id: str, upload: Path) -> None:
    with docket.holding(assignment_id) as assignment:
        attempt, order = _held(docket, worker, assignment)
        # A worker that missed the answer sends its delivery again.
        if assignment.delivered:
            return
        with charged_to(docket.contest, attempt):
            folder = staging.staged(docket.contest, attempt, order.trial).execution(order.job.name)
            accept(upload, folder, order.job, worker.name, attempt.judging.submission.own_environment)
            docket.note(assignment, delivered=True)
            return
    raise StaleAttempt("The server has refused the delivery. Its status page says why.")


def release(docket: Docket, worker: Account, assignment_id: str, fault: str | None) -> None:
    with docket.holding(assignment_id) as assignment:
        attempt, _ = _held(docket, worker, assignment)
        if assignment.delivered:
            return
        if fault is None:
            queue.hand_back(docket.contest, attempt.id, f"The worker '{worker.name}' was told to stop.")
        else:
            queue.fail(docket.contest, attempt.id, f"On the worker '{worker.name}': {fault}")


def _held(docket: Docket, worker: Account, assignment: Assignment) -> tuple[Attempt, Order]:
    """Raises `StaleAttempt` unless this worker has claimed the assignment, and its attempt still runs."""
    if assignment.worker != worker.name or not (assignment.order and assignment.attempt_id):
        raise StaleAttempt(_TAKEN)
    attempt = queue.current_attempt(docket.contest, assignment.attempt_id)
    return attempt, Order.model_validate(assignment.order)


def _attempt_for(docket: Docket, assignment: Assignment, worker: Account) -> Attempt:
    contest = docket.contest
    if assignment.attempt_id:
        queue.assign(contest, assignment.attempt_id, worker.name)
        return queue.current_attempt(contest, assignment.attempt_id)
    if docket.wanted(assignment.judging_id) and (
        attempt := queue.begin_attempt(contest, assignment.judging_id, worker.name)
    ):
        return attempt
    raise StaleAttempt(_OVER)

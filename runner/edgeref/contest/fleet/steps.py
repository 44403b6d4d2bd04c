"""The server's activity: settle the job that has ended, score what there is, and offer the next.

It runs at least once for each step, and takes all that it knows from the database and the files.
"""

from sqlalchemy import exists, select

from edgeref.contest import queue
from edgeref.contest.accounts import account_named
from edgeref.contest.fleet import staging
from edgeref.contest.fleet.docket import Docket
from edgeref.contest.fleet.faults import charged_to
from edgeref.contest.fleet.workflow import Offer, Step
from edgeref.contest.tables import Assignment, Attempt, now

_UNDER_WAY = 1
"""The priority of a judging that has had a board already. Those that have not follow in the queue's order."""


def advance(docket: Docket, step: Step) -> Offer | None:
    """None ends the workflow: the judging is over, or is held back and will get another."""
    with docket.lock(step.judging):
        last = docket.of(step.judging)
        if last and last.id != step.ended and not last.worker and docket.wanted(step.judging):
            return _offer(docket, last)
        if attempt := docket.running_attempt(step.judging):
            _settle(docket, attempt, last, step)
        if (attempt := docket.running_attempt(step.judging)) is None:
            docket.close(step.judging)
        if not docket.wanted(step.judging):
            return None
        return _offer(docket, docket.issue(step.judging, attempt))


def _settle(docket: Docket, attempt: Attempt, last: Assignment | None, step: Step) -> None:
    contest = docket.contest
    if last is None or last.attempt_id != attempt.id:
        queue.hand_back(contest, attempt.id, "The server stopped while it was judging.")
    elif last.delivered or not last.claimed_at:
        with charged_to(contest, attempt):
            docket.clerks.run(staging.score, attempt)
    elif step.ended != last.id or last.claimed_at <= docket.outage_at:
        queue.hand_back(contest, attempt.id, "An outage of the server or of Temporal cut the job short.")
    elif step.silent:
        message = (
            f"The worker '{last.worker}' stopped answering while it had the job. Check its power, its "
            "network and its log."
        )
        queue.fail(contest, attempt.id, message)
    else:
        queue.hand_back(contest, attempt.id, f"The worker '{last.worker}' gave the job up.")


def _offer(docket: Docket, assignment: Assignment) -> Offer:
    judging = assignment.judging
    with docket.contest.store.read() as session:
        has_begun = session.scalar(select(exists().where(Attempt.judging_id == judging.id)))
        board = judging.worker and account_named(session, "worker", judging.worker)
    return Offer(
        assignment=assignment.id,
        queue=docket.own_queue(board) if board else docket.device_queue(judging.device),
        priority=_UNDER_WAY if has_begun else _UNDER_WAY + 1 + judging.priority,
        delay_s=max(0, (judging.not_before - now()).total_seconds()),
    )

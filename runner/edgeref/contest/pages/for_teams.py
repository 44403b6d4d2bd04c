"""A team's own pages. They show only `SubmissionView`s, which hold nothing of the hidden data."""

from functools import partial
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Query, Request
from fastapi.responses import RedirectResponse, Response

from edgeref.contest import submissions, tracks
from edgeref.contest.folder import Contest
from edgeref.contest.pages.rendering import page
from edgeref.contest.pages.visitors import CheckedForm, Team, check_form
from edgeref.contest.refusals import Refusal
from edgeref.contest.server.api import Open
from edgeref.contest.server.downloads import public_file_response
from edgeref.contest.server.receiving import receive_submission
from edgeref.contest.tables import Account

_PAGE_SIZE = 50

router = APIRouter(prefix="/submissions")


@router.get("")
def history(
    request: Request,
    contest: Open,
    team: Team,
    number: Annotated[int, Query(alias="page", ge=1, le=10**6)] = 1,
) -> Response:
    return _history_page(request, contest, team, number)


@router.post("")
async def upload(request: Request, contest: Open, team: Team) -> Response:
    try:
        entry = await receive_submission(request, contest, team, check_fields=partial(check_form, request))
    except Refusal as refusal:
        return await to_thread.run_sync(_history_page, request, contest, team, 1, refusal)
    return RedirectResponse(f"/submissions/{entry.id}", 303)


@router.get("/{id}")
def submission(request: Request, contest: Open, team: Team, id: str) -> Response:
    return page(request, "submission", entry=submissions.submission_view(contest, team, id))


@router.post("/{id}/cancel")
def cancel(contest: Open, team: Team, id: str, _fields: CheckedForm) -> Response:
    return RedirectResponse(f"/submissions/{submissions.cancel(contest, team, id).id}", 303)


@router.get("/{id}/public/{file}")
def public_file(contest: Open, team: Team, id: str, file: str) -> Response:
    return public_file_response(submissions.public_file(contest, team, id, file))


def _history_page(
    request: Request, contest: Contest, team: Account, number: int, refusal: Refusal | None = None
) -> Response:
    entries = submissions.history(contest, team, None, (number - 1) * _PAGE_SIZE, _PAGE_SIZE + 1)
    return page(
        request,
        "submissions",
        refusal.status if refusal else 200,
        problem=refusal and str(refusal),
        contest=tracks.contest_view(contest),
        team=submissions.team_view(contest, team),
        entries=entries[:_PAGE_SIZE],
        number=number,
        has_more=len(entries) > _PAGE_SIZE,
    )

"""The workers' HTTP routes. They hold no logic."""

import hashlib
from pathlib import Path
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Depends, Header, Request
from fastapi.responses import FileResponse, Response, StreamingResponse
from starlette.requests import ClientDisconnect

from edgeref.contest.disk import incoming_folder
from edgeref.contest.fleet import boards, exchange
from edgeref.contest.fleet.docket import Docket
from edgeref.contest.fleet.protocol import DIGEST_HEADER, CheckIn, Claim, Order, Release, Welcome
from edgeref.contest.fleet.status import FleetStatus, fleet_status
from edgeref.contest.images import ensure_image, image_path
from edgeref.contest.refusals import Refusal, Unavailable
from edgeref.contest.server.api import Open, holder_of
from edgeref.contest.server.guard import FLEET_PREFIX
from edgeref.contest.tables import Account

_BYTES = "application/octet-stream"


async def _docket(request: Request) -> Docket:
    docket: Docket = request.app.state.fleet.docket
    return docket


Jobs = Annotated[Docket, Depends(_docket)]
Worker = Annotated[Account, holder_of("worker")]

router = APIRouter(prefix=FLEET_PREFIX.rstrip("/"), tags=["fleet"])


@router.post("/check-in")
def check_in(docket: Jobs, worker: Worker, report: CheckIn) -> Welcome:
    """Say how the board is, and learn its task queues and the contest's image."""
    return boards.check_in(docket, worker, report)


@router.post("/check-out", status_code=204)
def check_out(contest: Open, worker: Worker) -> None:
    """Say that the worker has stopped."""
    boards.check_out(contest, worker)


@router.get("/images/{device}")
def device_image(contest: Open, _worker: Worker, device: str) -> Response:
    """The contest's base image for a device, as `docker save` writes it."""
    image = ensure_image(contest, boards.track_on(contest, device))
    return FileResponse(image_path(contest, image), media_type=_BYTES)


@router.post("/assignments/{assignment}/claim")
def claim(docket: Jobs, worker: Worker, assignment: str, terms: Claim) -> Order:
    """Take the assignment that Temporal named. 409 where it is stale, and 412 with the wrong image."""
    return exchange.claim(docket, worker, assignment, terms)


@router.get("/assignments/{assignment}/bundles/{digest}")
def bundle(docket: Jobs, worker: Worker, assignment: str, digest: str) -> Response:
    """The submission or the inputs of an assignment that this worker holds."""
    return StreamingResponse(exchange.bundle(docket, worker, assignment, digest), media_type=_BYTES)


@router.put("/assignments/{assignment}/execution", status_code=204)
async def deliver(
    request: Request,
    docket: Jobs,
    worker: Worker,
    assignment: str,
    digest: Annotated[str, Header(alias=DIGEST_HEADER)],
) -> None:
    """Hand in the execution's folder as a bundle. The answer comes once it is safe on disk."""
    request.state.body_limit_bytes = await to_thread.run_sync(exchange.room_for, docket, worker, assignment)
    with incoming_folder(docket.contest) as folder:
        if await _store(request, folder / "bundle") != digest:
            raise Refusal("The upload does not have its stated digest. Check the board's network and disk.")
        await to_thread.run_sync(exchange.deliver, docket, worker, assignment, folder / "bundle")


@router.post("/assignments/{assignment}/release", status_code=204)
def release(docket: Jobs, worker: Worker, assignment: str, reason: Release) -> None:
    """Hand an assignment back, or report a fault."""
    exchange.release(docket, worker, assignment, reason.fault)


@router.get("/status", name="fleet_status", dependencies=[holder_of("organiser")])
def status(request: Request, contest: Open) -> FleetStatus:
    """The workers and their queues. It needs an organiser's token."""
    return fleet_status(contest, request.app.state.fleet.problem)


async def _store(request: Request, path: Path) -> str:
    content = hashlib.sha256()
    try:
        with path.open("wb") as file:
            async for chunk in request.stream():
                content.update(chunk)
                await to_thread.run_sync(file.write, chunk)
    except ClientDisconnect:
        raise Unavailable("The upload was cut short. Send it again.") from None
    return f"sha256:{content.hexdigest()}"

"""Files that the API and the pages both hand out."""

from pathlib import Path

from starlette.responses import FileResponse

from edgeref.contest.folder import Contest
from edgeref.contest.images import ensure_image, image_path

# A report quotes a submission, so it gets an origin of its own and may run and load nothing.
_SANDBOX = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'"
_TYPES = {".html": "text/html", ".csv": "text/csv"}


def public_file_response(path: Path) -> FileResponse:
    media_type = _TYPES.get(path.suffix, "text/plain")
    return FileResponse(path, media_type=media_type, headers={"content-security-policy": _SANDBOX})


def image_response(contest: Contest, track: str) -> FileResponse:
    image = ensure_image(contest, contest.track(track))
    return FileResponse(
        image_path(contest, image), media_type="application/x-tar", filename=f"{track}.image.tar"
    )

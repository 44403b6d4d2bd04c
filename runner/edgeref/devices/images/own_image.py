"""A submission's own `image`. It is inspected and never pulled, and nothing in it runs here."""

import re
from typing import Any

from docker.errors import APIError

from edgeref.contract.device import DeviceProfile
from edgeref.devices.engine import Engine
from edgeref.devices.images.store import Image, describe, inspect
from edgeref.errors import InvalidSubmission
from edgeref.messages import excerpt

MAX_VOLUMES = 16

# The name becomes part of a request's path, so none of its steps may be empty or start with a dot.
_REFERENCE = re.compile(r"[A-Za-z0-9][\w.:@-]*(/[A-Za-z0-9][\w.:@-]*)*", re.ASCII)


def own_image(engine: Engine, name: str, device: DeviceProfile) -> Image:
    details = _details(engine, name)
    needed = f"linux/{device.architecture or engine.architecture}"
    found = f"{details.get('Os')}/{details.get('Architecture')}"
    if found != needed:
        raise InvalidSubmission(
            f"The image {excerpt(name)} is for the architecture {excerpt(found)}, and {device.name} needs "
            f"{needed}. Build it with `docker build --platform {needed}`."
        )
    # Its Python is the contestant's too, so it cannot be trusted with the supervisor.
    image = describe(engine, details, python=None)
    if len(image.volumes) > MAX_VOLUMES or "/" in image.volumes:
        raise InvalidSubmission(
            f"The image {excerpt(name)} declares the root, or over {MAX_VOLUMES} folders, as volumes. Remove "
            "its VOLUME lines; the sandbox gives them no effect."
        )
    return image


def _details(engine: Engine, name: str) -> dict[str, Any]:
    try:
        details = inspect(engine, name) if _REFERENCE.fullmatch(name) else None
    except APIError as error:
        if not error.is_client_error() and "reference format" not in str(error):
            raise
        details = None
    if details is None:
        raise InvalidSubmission(
            f"This machine has no image named {excerpt(name)}, and edgeref never pulls one for a submission. "
            "Check the name, or fetch it with `docker pull` or `docker load`. In a contest, ask its staff."
        )
    return details

"""Takes the effect out of an image's VOLUME lines.

The engine would mount a writable, uncapped volume at each such path. An empty mount there would hide what
the image keeps in that folder, so each gets a read-only volume, which the engine fills from it.
"""

import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from docker.errors import NotFound
from docker.types import Mount

from edgeref.devices.engine import Engine
from edgeref.devices.images.store import Image
from edgeref.errors import InvalidSubmission
from edgeref.interrupts import uninterrupted
from edgeref.messages import excerpt

_KERNEL_FOLDERS = ("/dev", "/proc", "/sys")


@contextmanager
def frozen_volumes(
    engine: Engine, image: Image, taken: Collection[str], labels: Mapping[str, str]
) -> Iterator[list[Mount]]:
    """Mounts for the declared paths that are not `taken` by the sandbox's own. Remove the container first."""

    @uninterrupted()
    def remove(name: str) -> None:
        with suppress(NotFound):
            engine.api.remove_volume(name)

    with ExitStack() as cleanup:
        mounts = []
        for path in sorted(set(image.volumes) - set(taken)):
            if f"{path}/".startswith(tuple(f"{folder}/" for folder in [*taken, *_KERNEL_FOLDERS])):
                raise InvalidSubmission(
                    f"The image declares a volume at {excerpt(path)}, inside a folder that the sandbox supplies. "
                    "Remove that VOLUME line."
                )
            name = f"edgeref-{uuid.uuid4().hex}"
            cleanup.callback(remove, name)
            engine.api.create_volume(name, labels=dict(labels))
            mounts.append(Mount(path, name, type="volume", read_only=True))
        yield mounts

"""Hands a folder to the engine's classic builder, which is the one that the SDK and old boards have."""

import tarfile
import tempfile
from collections import deque
from pathlib import Path
from typing import IO, Any

from edgeref.devices.engine import Engine
from edgeref.devices.recipe import LABEL
from edgeref.errors import SandboxUnavailable
from edgeref.messages import excerpt

_BUILD_TIMEOUT_S = 3600
_LOG_LINES = 4


def write_tar(folder: Path, sink: IO[bytes]) -> None:
    """The folder's content, owned by root and readable by all, whoever made it under whatever umask."""

    def normalise(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        member.mtime = int(member.mtime)
        member.mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
        if member.name in ("tmp", "var/tmp"):
            member.mode = 0o1777
        return member

    with tarfile.open(fileobj=sink, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for child in sorted(folder.iterdir()):
            archive.add(child, child.name, filter=normalise)


def build(
    engine: Engine, context: Path, tag: str, architecture: str, base: str | None = None
) -> dict[str, Any]:
    """Build `context` with no network. The base must be there already, or the builder would pull it."""
    log: deque[str] = deque(maxlen=_LOG_LINES)
    with tempfile.TemporaryFile(dir=context.parent) as archive:
        write_tar(context, archive)
        archive.seek(0)
        events = engine.api.build(
            fileobj=archive,
            custom_context=True,
            tag=tag,
            labels={LABEL: tag},
            buildargs={"BASE": base} if base else {},
            # Engines before 20.10 take a platform only in experimental mode.
            platform=None if architecture == engine.architecture else f"linux/{architecture}",
            network_mode="none",
            use_config_proxy=False,
            rm=True,
            forcerm=True,
            decode=True,
            timeout=_BUILD_TIMEOUT_S,
        )
        for event in events:
            log.extend(event.get("stream", "").split("\n")[:-1])
            if "error" in event:
                raise SandboxUnavailable(
                    f"Docker could not build {tag}: {excerpt(event['error'], 300)} (after: "
                    f"{excerpt(' | '.join(log), 400)}). `edgeref doctor` checks the disk and emulation."
                )
    details: dict[str, Any] = engine.api.inspect_image(tag)
    return details

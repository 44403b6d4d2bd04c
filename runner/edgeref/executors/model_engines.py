"""Builds TensorRT engines in a sandbox of their own, and keeps them for later runs."""

import hashlib
import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from edgeref.contract.execution import OUTPUTS_NAME, Execution
from edgeref.contract.job import Job
from edgeref.executors.harness_call import ModelFile, call_harness, harness_sources
from edgeref.executors.hooks import Hooks
from edgeref.formats.folders import digest
from edgeref.formats.text import MB
from edgeref.harness.command import ENGINE_NAME
from edgeref.verdicts import Verdict
from edgeref.workspace import workspace

CACHE_LIMIT_MB = 2048
ENGINE_LIMIT_MB = 1024


class EngineCache:
    """The entry for one submission on one device.

    No sandbox sees the cache. The host files a build's result under a digest of all that went into the build,
    so a submission can affect only the entry that its own bytes name.
    """

    def __init__(self, job: Job, description: dict[str, Any], submission: Path) -> None:
        recipe = [digest(submission), job.manifest.model, job.manifest.precision, description, job.executor]
        key = hashlib.sha256(
            json.dumps([*recipe, job.device.model_dump(mode="json")], sort_keys=True).encode()
        )
        for source in harness_sources().values():
            key.update(source)
        self._folder = platformdirs.user_cache_path("edgeref") / "engines"
        self._entry = self._folder / f"{key.hexdigest()}.engine"

    def fetch(self, target: Path) -> bool:
        try:
            shutil.copyfile(self._entry, target)
            os.utime(self._entry)
        except OSError:
            return False
        target.chmod(0o644)
        return True

    def store(self, engine: Path) -> None:
        """A cache that cannot be written costs time only."""
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, partial = tempfile.mkstemp(dir=self._folder)
            os.close(descriptor)
            shutil.copyfile(engine, partial)
            os.replace(partial, self._entry)
        with suppress(OSError):
            self._drop_least_recently_used()

    def _drop_least_recently_used(self) -> None:
        kept_bytes = 0
        for path in sorted(self._folder.iterdir(), key=lambda path: -path.stat().st_mtime):
            kept_bytes += path.stat().st_size
            if kept_bytes > CACHE_LIMIT_MB * MB:
                path.unlink()


def build_engine(
    job: Job, description: dict[str, Any], model: ModelFile, target: Path, folder: Path, hooks: Hooks
) -> Execution:
    """Write the engine to `target`. The build sees no input, and leaves its logs in `folder`."""
    limit_s = job.device.engine_build_limit_s
    limits = job.limits.model_copy(update={"time_limit_s": limit_s, "output_mb": ENGINE_LIMIT_MB})
    build_job = job.model_copy(update={"name": "engine-build", "items": 1, "limits": limits})
    # A Jetson's GPU shares the board's memory.
    options = {"precision": job.manifest.precision or "fp32", "workspace_mb": job.limits.memory_mb // 4}
    with workspace() as no_inputs:
        no_inputs.chmod(0o755)
        request = {"description": description, "build": options}
        build, _ = call_harness(build_job, request, model, no_inputs, folder, hooks)
    if not build.failure:
        shutil.move(folder / OUTPUTS_NAME / ENGINE_NAME, target)
        target.chmod(0o644)
        return build
    message = f"While TensorRT built the engine: {build.message}"
    if build.failure == Verdict.TIMEOUT:
        message = (
            f"TensorRT was still building the engine at its own limit of {limit_s:g} s. Simplify the model, "
            "submit a prebuilt engine, or raise engine_build_limit_s in the device's profile."
        )
    return build.model_copy(update={"name": job.name, "items": job.items, "message": message})

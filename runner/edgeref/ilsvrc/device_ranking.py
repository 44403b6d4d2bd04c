"""Runs the model in a device's image, or on a phone through AI Hub, as one job of the referee's."""

import csv
from pathlib import Path

from edgeref.challenges.base import InputFile
from edgeref.contract.device import DeviceProfile
from edgeref.contract.execution import OUTPUTS_NAME
from edgeref.contract.job import Job, Limits
from edgeref.devices.options import require_host
from edgeref.devices.profiles import load_device
from edgeref.errors import RefereeError, UsageError
from edgeref.executors.dispatch import execute
from edgeref.executors.hooks import Hooks
from edgeref.harness.outputs import PREDICTIONS_NAME
from edgeref.ilsvrc.ranking import LABEL_COUNT_ADVICE, Work
from edgeref.messages import excerpt
from edgeref.stages.staging import stage_inputs
from edgeref.verdicts import Verdict
from edgeref.workspace import workspace

_TIME_LIMIT_S = 7 * 86400
_OUTPUT_MB = 1024


def rank_on_device(work: Work, device_name: str) -> tuple[str, list[str]]:
    """Record every image. Returns the back end and warnings."""
    device = load_device(device_name)
    require_host(device)
    with workspace() as scratch:
        model = [InputFile(str(work.manifest.model), work.flags.model_file)]
        images = [InputFile(name, work.folder / name) for name in work.names]
        for files, name in ((model, "model"), (images, "images")):
            stage_inputs(files, scratch / name, copy=False, conceal=False)
        folders = scratch / "model", scratch / "images", scratch / "run"
        execution = execute(_job(work, device), *folders, Hooks(work.progress))
        if execution.failure == Verdict.REFEREE_ERROR:
            raise RefereeError(execution.message)
        if execution.failure:
            advice = f" {LABEL_COUNT_ADVICE}" if execution.failure == Verdict.INVALID_OUTPUT else ""
            raise UsageError(f"On {device.name}: {execution.message}{advice}")
        _record_rows(work, scratch / "run" / OUTPUTS_NAME / PREDICTIONS_NAME)
    backend = execution.model.backend if execution.model else "AI Hub"
    return backend + (", emulated" if execution.environment.emulated else ""), execution.warnings


def _job(work: Work, device: DeviceProfile) -> Job:
    time_limit_s = device.hub.wait_limit_s if device.hub else _TIME_LIMIT_S
    return Job(
        name="ilsvrc",
        stage="main",
        items=len(work.names),
        timed=False,
        scored=True,
        executor=device.executor,
        device=device,
        manifest=work.manifest,
        limits=Limits(
            time_limit_s=time_limit_s, memory_mb=device.memory_mb, output_mb=_OUTPUT_MB, output_files=8
        ),
        tensors=work.tensors,
    )


def _record_rows(work: Work, path: Path) -> None:
    """This file is the harness's own, so its names are exact."""
    waiting = {name: position for position, name in enumerate(work.names)}
    with path.open(newline="", encoding="utf-8", errors="surrogateescape") as file:
        rows = csv.reader(file)
        next(rows)
        for name, *indices in rows:
            work.record(waiting.pop(name), [int(index) for index in indices])
    if waiting:
        raise RefereeError(f"The device gave no answer for {excerpt(next(iter(waiting)))}. Run it again.")

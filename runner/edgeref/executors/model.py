"""Runs a model file through the harness."""

import shutil
from pathlib import Path
from typing import Any

from edgeref.contract.device import DeviceProfile
from edgeref.contract.execution import OUTPUTS_NAME, Execution
from edgeref.contract.job import Job
from edgeref.contract.manifest import Manifest
from edgeref.contract.model_run import EngineBuild, ModelRun
from edgeref.contract.models import validate
from edgeref.errors import InvalidSubmission, RefereeError, blame, require_extra
from edgeref.executors.harness_call import ModelFile, call_harness
from edgeref.executors.hooks import Hooks
from edgeref.executors.model_description import describe
from edgeref.executors.model_engines import EngineCache, build_engine
from edgeref.formats.folders import split_suffix
from edgeref.harness.command import ENGINE_NAME
from edgeref.messages import excerpt, printable
from edgeref.verdicts import Verdict
from edgeref.workspace import workspace

_ENGINE_SUFFIXES = (".engine", ".trt", ".plan")
_RUNTIMES = {
    ".onnx": ("tensorrt", "onnxruntime"),
    ".tflite": ("tflite",),
    **dict.fromkeys(_ENGINE_SUFFIXES, ("tensorrt",)),
}


def runtime_for(name: str, device: DeviceProfile) -> str:
    """The first of the device's runtimes that reads a file called `name`."""
    readers = _RUNTIMES.get(split_suffix(name)[1], ())
    if runtime := next((runtime for runtime in device.runtimes if runtime in readers), None):
        return runtime
    suffixes = [suffix for suffix, readers in _RUNTIMES.items() if set(readers) & set(device.runtimes)]
    raise InvalidSubmission(
        f"{device.name} has no runtime for {excerpt(name)}; it runs {', '.join(suffixes)} files. Convert the "
        "model, or choose another --device."
    )


def check(
    manifest: Manifest, device: DeviceProfile, tensors: dict[str, Any] | None, submission: Path
) -> list[str]:
    """Warnings about a model and its options. What cannot run on `device` is `InvalidSubmission`."""
    from edgeref.executors.model_preview import preview

    assert manifest.model is not None
    description = describe(tensors, manifest, submission)
    warnings = []
    if not _needs_building(manifest.model, device) and manifest.precision:
        warnings.append(f"'precision' has no effect: on {device.name}, no engine is built from this file.")
    if split_suffix(manifest.model)[1] not in _ENGINE_SUFFIXES:
        warnings += preview(submission / manifest.model, description)
    return warnings


def execute(
    job: Job, submission: Path, inputs: Path, folder: Path, hooks: Hooks, *, use_cache: bool = True
) -> Execution:
    assert job.manifest.model is not None
    description = describe(job.tensors, job.manifest, submission)
    model = ModelFile(submission, job.manifest.model)
    if not _needs_building(model.name, job.device):
        return _run(job, description, model, inputs, folder, hooks)
    precision = job.manifest.precision or "fp32"
    cache = EngineCache(job, description, submission) if use_cache else None
    with workspace() as work:
        engine = ModelFile(work / "engine", ENGINE_NAME)
        engine.folder.mkdir()
        engine.folder.chmod(0o755)
        if cache and cache.fetch(engine.folder / engine.name):
            record = EngineBuild(precision=precision, cached=True)
            execution = _run(job, description, engine, inputs, folder, hooks, record)
            # An engine no longer loads once the board's TensorRT has changed.
            if execution.failure != Verdict.INVALID_SUBMISSION:
                return execution
            shutil.rmtree(folder / OUTPUTS_NAME)
        build = build_engine(job, description, model, engine.folder / engine.name, folder, hooks)
        if build.failure:
            return build
        if cache:
            cache.store(engine.folder / engine.name)
        record = EngineBuild(precision=precision, cached=False, build_s=build.wall_s)
        return _run(job, description, engine, inputs, folder, hooks, record)


def _needs_building(name: str, device: DeviceProfile) -> bool:
    return runtime_for(name, device) == "tensorrt" and split_suffix(name)[1] not in _ENGINE_SUFFIXES


def _run(
    job: Job,
    description: dict[str, Any],
    model: ModelFile,
    inputs: Path,
    folder: Path,
    hooks: Hooks,
    engine: EngineBuild | None = None,
) -> Execution:
    runtime = runtime_for(model.name, job.device)
    if runtime == "tflite" and job.executor == "process":
        require_extra("tflite", "ai_edge_litert")
    opening = {"runtime": runtime, "provider": job.device.onnx_provider, **description.get("runtime", {})}
    request = {"description": description, "open": opening}
    execution, report = call_harness(job, request, model, inputs, folder, hooks)
    if execution.failure:
        return execution
    with blame(RefereeError):
        run = validate(ModelRun, report["run"] | {"engine": engine}, "The harness's report")
    warnings = [*execution.warnings, *map(printable, report["warnings"])]
    return execution.model_copy(update={"reported_s": report["total_s"], "model": run, "warnings": warnings})

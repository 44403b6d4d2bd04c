"""One job of a plan, made on AI Hub: a profile if it is timed, and inference if it is scored."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from qai_hub import public_api_pb2 as pb

from edgeref.contract.execution import OUTPUTS_NAME, STDERR_NAME, STDOUT_NAME, Environment, Execution
from edgeref.contract.hub_run import HubRun
from edgeref.contract.job import Job
from edgeref.errors import RefereeError, Ruling, UsageError, blame
from edgeref.executors.aihub.access import hub_device
from edgeref.executors.aihub.adapter import Adapter
from edgeref.executors.aihub.deployment import deploy
from edgeref.executors.aihub.inference import Inference
from edgeref.executors.aihub.ledgers import run_ledger
from edgeref.executors.aihub.profiling import profile
from edgeref.executors.aihub.session import Session
from edgeref.executors.hooks import Hooks
from edgeref.executors.model_description import describe
from edgeref.formats.folders import entries
from edgeref.harness.faults import BadUsage, HarnessError
from edgeref.messages import unknown
from edgeref.verdicts import Verdict

_COMPUTE_UNITS = {"cpu": "cpu", "xnnpack": "cpu", "gpu": "gpu", "nnapi": "npu", "hexagon": "npu"}


def execute(job: Job, submission: Path, inputs: Path, folder: Path, hooks: Hooks) -> Execution:
    """The model's faults become the execution's `failure`. The Hub's and ours raise `RefereeError`."""
    (folder / OUTPUTS_NAME).mkdir(parents=True, exist_ok=True)
    (folder / STDERR_NAME).touch()
    failure, message = None, ""
    with (folder / STDOUT_NAME).open("w", encoding="utf-8") as log, ExitStack() as this_execution:
        session = Session(hub_device(job.device), hooks, job.limits.time_limit_s, log)
        facts: dict[str, Any] = {"device": session.service.device.name, "os": session.service.device.os}
        try:
            description = describe(job.tensors, job.manifest, submission)
            options = _run_options(session.target.run_options, description.get("runtime", {}))
            model = deploy(session, job.manifest, submission, description)
            facts |= {"runtime": model.runtime, "compile_options": model.compile_options or None}
            adapter = Adapter(description, model)
            facts["output"] = adapter.output_name
            session.warnings += adapter.feed.warnings()
            template = pb.InferenceJob(
                model=pb.Model(model_id=model.id), device=session.service.device, options=options
            )
            key = session.key(job.name, model.origin, template.device.name, template.device.os, options)
            # Until the whole run has its result, an interruption must find the jobs of finished stages too.
            ledger = (hooks.run_scope or this_execution).enter_context(run_ledger(key))
            if job.timed:
                facts |= profile(session, ledger, template)
            if job.scored:
                Inference(session, ledger, template, adapter).run(_images(inputs), folder / OUTPUTS_NAME)
        except (Ruling, HarnessError) as error:
            failure, message = _contestants_verdict(error), str(error)
    hub = HubRun(jobs=list(session.jobs.values()), **facts)
    return Execution(
        name=job.name,
        stage=job.stage,
        items=job.items,
        environment=Environment(device=job.device.name, executor="aihub", isolated=True),
        failure=failure,
        message=message,
        warnings=session.warnings,
        reported_s=hub.latency_ms and hub.latency_ms * job.items / 1000,
        hub=hub,
    )


def _images(inputs: Path) -> list[Path]:
    with blame(UsageError):
        return [Path(entry.path) for entry in entries(inputs)]


def _run_options(configured: str, runtime: dict[str, Any]) -> str:
    """`edgeref ilsvrc` names a TFLite delegate, where none means the CPU. It overrides the profile's unit."""
    if "delegate" not in runtime:
        return configured.strip()
    delegate = runtime["delegate"] or "cpu"
    if delegate not in _COMPUTE_UNITS:
        raise UsageError(f"On AI Hub: {unknown('delegate', delegate, _COMPUTE_UNITS)}")
    others = re.sub(r"--compute_unit[=\s]\s*\S+", "", configured)
    return f"{others.strip()} --compute_unit {_COMPUTE_UNITS[delegate]}".strip()


def _contestants_verdict(error: Ruling | HarnessError) -> Verdict:
    """Raises what is not the contestant's doing."""
    if isinstance(error, BadUsage):
        raise UsageError(str(error)) from None
    if isinstance(error, RefereeError):
        raise error
    return error.verdict if isinstance(error, Ruling) else Verdict(error.fault)

"""Starts the harness in a sandbox, and reads its report."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeref import harness
from edgeref.contract.execution import OUTPUTS_NAME, Execution
from edgeref.contract.job import Job
from edgeref.errors import RefereeError, UsageError, blame
from edgeref.executors.hooks import Hooks
from edgeref.executors.launch import Launch
from edgeref.executors.sandbox import run_sandboxed
from edgeref.formats.documents import read_json
from edgeref.harness.command import REPORT_NAME
from edgeref.harness.faults import BadUsage, Unavailable
from edgeref.messages import excerpt
from edgeref.verdicts import Verdict
from edgeref.workspace import workspace

_MESSAGE_LENGTH = 1500


@dataclass(frozen=True)
class ModelFile:
    folder: Path
    """Shown whole, since an ONNX file may keep its weights beside it."""
    name: str


def harness_sources() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in sorted(Path(harness.__file__).parent.glob("*.py"))}


def call_harness(
    job: Job, request: dict[str, Any], model: ModelFile, inputs: Path, folder: Path, hooks: Hooks
) -> tuple[Execution, dict[str, Any]]:
    """The execution, with the harness's verdict as its `failure`, and the report of one that went well."""
    with workspace() as work:
        # The working folder is ours: Python and the dynamic loader may both search it.
        kit = _write_kit(work / "kit", request)
        command = ("python3", kit / "__main__.py", kit / "request.json", model.folder / model.name)
        execution = run_sandboxed(job, Launch(command, kit, inputs, {"model": model.folder}), folder, hooks)
    path = folder / OUTPUTS_NAME / REPORT_NAME
    if execution.failure:
        path.unlink(missing_ok=True)
        message = execution.message.replace("The program", "The model", 1)
        return execution.model_copy(update={"message": message}), {}
    with blame(RefereeError, "The harness left no report. "):
        report = read_json(path)
    path.unlink()
    if "fault" not in report:
        return execution, report
    message = excerpt(report["message"], _MESSAGE_LENGTH)
    if error := {BadUsage.fault: UsageError, Unavailable.fault: RefereeError}.get(report["fault"]):
        raise error(message)
    return execution.model_copy(update={"failure": Verdict(report["fault"]), "message": message}), {}


def _write_kit(kit: Path, request: dict[str, Any]) -> Path:
    """A copy that the sandbox's user can read, however edgeref was installed."""
    kit.mkdir()
    kit.chmod(0o755)
    for name, content in (harness_sources() | {"request.json": json.dumps(request).encode()}).items():
        (kit / name).write_bytes(content)
        (kit / name).chmod(0o644)
    return kit

"""One job in, one folder out."""

from pathlib import Path

from edgeref.contract.execution import EXECUTION_NAME, Execution
from edgeref.contract.job import Job
from edgeref.executors.hooks import Hooks
from edgeref.executors.launch import Launch
from edgeref.executors.sandbox import run_sandboxed


def execute(job: Job, submission: Path, inputs: Path, folder: Path, hooks: Hooks | None = None) -> Execution:
    """Run `job` on the files in `inputs`, and write its record, outputs and logs to `folder`.

    A bad ending is the execution's `failure`. A fault of ours raises `RefereeError`.
    """
    hooks = hooks or Hooks()
    hooks.raise_if_cancelled()
    submission, inputs = submission.resolve(), inputs.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if job.executor == "aihub":
        from edgeref.executors import aihub

        hooks.ready()
        execution = aihub.execute(job, submission, inputs, folder, hooks)
    elif job.manifest.command:
        execution = run_sandboxed(job, Launch(job.manifest.command, submission, inputs), folder, hooks)
    else:
        from edgeref.executors import model

        execution = model.execute(job, submission, inputs, folder, hooks)
    execution.save(folder / EXECUTION_NAME)
    return execution

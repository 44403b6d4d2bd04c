"""Starts a command under the executor that a job names."""

from pathlib import Path

from edgeref.contract.execution import Execution
from edgeref.contract.job import Job
from edgeref.executors.hooks import Hooks
from edgeref.executors.launch import Launch


def run_sandboxed(job: Job, launch: Launch, folder: Path, hooks: Hooks) -> Execution:
    """Leaves the outputs and the logs in `folder`. A bad ending is the execution's `failure`."""
    folder.mkdir(parents=True, exist_ok=True)
    if job.executor == "process":
        from edgeref.executors.process import run_as_process

        return run_as_process(job, launch, folder, hooks)
    from edgeref.executors.docker import run_in_container

    return run_in_container(job, launch, folder, hooks)

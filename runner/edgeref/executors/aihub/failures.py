"""Decides whose fault a failed job is."""

import re

from qai_hub import public_api_pb2 as pb

from edgeref.errors import EdgerefError, Ruling
from edgeref.verdicts import Verdict

_HUBS_OWN = {
    pb.JOB_FAILURE_TYPE_CLOUD_API_ERROR,
    pb.JOB_FAILURE_TYPE_CLOUD_RESOURCE_MISSING,
    pb.JOB_FAILURE_TYPE_CLOUD_THROTTLED,
    pb.JOB_FAILURE_TYPE_INTERNAL_LOGIC,
    pb.JOB_FAILURE_TYPE_INTERNAL_UNKNOWN,
    pb.JOB_FAILURE_TYPE_QDC_API_ERROR,
    pb.JOB_FAILURE_TYPE_RUNTIME_FAILED_DEPENDENCY,
    pb.JOB_FAILURE_TYPE_RUNTIME_INTERNAL_SERVICE_BUSY,
    pb.JOB_FAILURE_TYPE_RUNTIME_OUT_OF_DISK,
}
_OUT_OF_MEMORY = {pb.JOB_FAILURE_TYPE_RUNTIME_OUT_OF_MEMORY, pb.JOB_FAILURE_TYPE_RUNTIME_DEVICE_OOM}
# For failures that come without a type. Only the start counts: a model can put its own words further on.
_HUBS_OWN_REASON = re.compile(
    r"(job )?timed out (after|waiting|in)|error uploading to QDC|(failed|unable) to provision|internal error",
    re.IGNORECASE,
)
_TOO_SLOW_REASON = "The process ended because it exceeded the maximum execution time"


class HubFault(EdgerefError):
    """A job failed, or left nothing usable, through no fault of the model. A new job may succeed."""


class Crashed(Ruling):
    verdict = Verdict.CRASHED


class OutOfMemory(Ruling):
    verdict = Verdict.OUT_OF_MEMORY


class TooSlow(Ruling):
    verdict = Verdict.TIMEOUT


class TooMuchOutput(Ruling):
    verdict = Verdict.OUTPUT_LIMIT


def is_hubs_fault(job: pb.Job, reason: str) -> bool:
    return job.failure_type in _HUBS_OWN or bool(_HUBS_OWN_REASON.match(reason))


def device_failure(job: pb.Job, reason: str, url: str) -> Ruling:
    """The verdict on a model whose profile or inference job failed."""
    device = job.inference_job.device.name or "the device"
    step = "being profiled" if job.inference_job.is_profiling_on else "running the data set"
    found = f"on {device} while {step}. AI Hub says: {reason}"
    advice = f"Try it there with `edgeref aihub` before you submit it. The job is {url}"
    if job.failure_type in _OUT_OF_MEMORY:
        return OutOfMemory(f"The model ran out of memory {found}\nMake it smaller. {advice}")
    if job.failure_type == pb.JOB_FAILURE_TYPE_RUNTIME_TIMEOUT or reason.startswith(_TOO_SLOW_REASON):
        return TooSlow(f"The model ran out of time {found}\nMake it faster. {advice}")
    return Crashed(f"The model failed {found}\n{advice}")

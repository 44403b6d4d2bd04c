"""Stage 1: the Hub times the model on random input, so that no hidden image is involved."""

from collections import Counter
from typing import Any

import numpy as np
from qai_hub import public_api_pb2 as pb

from edgeref.executors.aihub.failures import HubFault
from edgeref.executors.aihub.ledgers import Ledger
from edgeref.executors.aihub.session import Order, Session
from edgeref.formats.text import MB

_UNITS = {pb.COMPUTE_UNIT_NPU: "NPU", pb.COMPUTE_UNIT_GPU: "GPU", pb.COMPUTE_UNIT_CPU: "CPU"}


def profile(session: Session, ledger: Ledger, template: pb.InferenceJob) -> dict[str, Any]:
    """The figures of a `HubRun`."""

    def describe() -> pb.InferenceJob:
        job = pb.InferenceJob(is_profiling_on=True)
        job.MergeFrom(template)
        return job

    def collect(job: pb.Job) -> dict[str, Any]:
        return _figures(session, session.service.result(job.inference_job.inference_job_id).detail)

    with session.hooks.progress.task(f"Profiling on {session.target.name}"):
        return session.complete(Order("profile", ledger, "profile", describe), collect)


def _figures(session: Session, detail: pb.ProfileDetail) -> dict[str, Any]:
    """The Hub counts in microseconds and bytes, and a figure that it lacks reads as 0."""
    latencies_ms = [time_us / 1000 for time_us in detail.all_execution_times if time_us > 0]
    estimate_ms = detail.execution_time / 1000 or None
    median_ms, p90_ms, p99_ms = (
        np.percentile(latencies_ms, (50, 90, 99)).tolist() if latencies_ms else [None] * 3
    )
    latency_ms = estimate_ms if session.target.latency == "estimate" else median_ms or estimate_ms
    if latency_ms is None:
        raise HubFault("its profile has no latency.")
    if session.target.latency == "median" and median_ms is None:
        session.warnings.append(
            "AI Hub did not list its iterations, so its estimate stands in for their median."
        )
    peak_bytes = detail.execution_memory.peak.upper or detail.after_execution_peak_memory
    return {
        "latency_ms": latency_ms,
        "estimate_ms": estimate_ms,
        "median_ms": median_ms,
        "p90_ms": p90_ms,
        "p99_ms": p99_ms,
        "latencies_ms": latencies_ms,
        "peak_memory_mb": peak_bytes / MB or None,
        "layers": Counter(_UNITS.get(layer.compute_unit, "other") for layer in detail.layer_details),
    }

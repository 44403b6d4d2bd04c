"""Refuses runs whose numbers do not mean the same thing."""

from edgeref.challenges.settings import Settings
from edgeref.contract.result import Result
from edgeref.errors import UsageError
from edgeref.messages import excerpt, first_few
from edgeref.reports.stored_run import StoredRun

# Limits and bars decide verdicts, and change no metric.
_LIMITS = Settings.model_fields.keys() - {"weights"}


def require_comparable(baseline: StoredRun, run: StoredRun, accuracy_metric: str) -> None:
    first, second = baseline.result, run.result
    both = f"{excerpt(baseline.folder, 300)} and {excerpt(run.folder, 300)}"
    if (first.base_challenge or first.challenge) != (second.base_challenge or second.challenge):
        raise UsageError(
            f"{both} are runs of different challenges: {excerpt(first.challenge)} and "
            f"{excerpt(second.challenge)}. Compare runs of one challenge."
        )
    if not second.metrics:
        return
    names = (first.settings.keys() | second.settings.keys()) - _LIMITS - {f"min_{accuracy_metric}"}
    pairs = {name: (first.settings.get(name), second.settings.get(name)) for name in sorted(names)}
    if differing := [f"{name} ({one} and {other})" for name, (one, other) in pairs.items() if one != other]:
        raise UsageError(f"{both} have different settings: {first_few(differing)}. Score both with the same.")
    # Only a run that executed something has read the inputs.
    kind = "digest" if first.executions and second.executions else "truth_digest"
    if len({getattr(result.data, kind, None) for result in (first, second)} - {None}) > 1:
        raise UsageError(f"{both} were scored on different data. Run both on one data set.")


def timing_mismatch(baseline: Result, result: Result) -> str | None:
    """Why two runs' times cannot be held against each other, if so."""
    if not (baseline.timing.seconds_per_item and result.timing.seconds_per_item):
        return "one of the two has no time"
    if baseline.timing.clock != result.timing.clock:
        return f"they ranked on the {baseline.timing.clock} and {result.timing.clock} clocks"
    if baseline.environment.emulated or result.environment.emulated:
        return "an emulated run's time means nothing"
    if baseline.environment.device != result.environment.device:
        return "they ran on different devices"
    return None

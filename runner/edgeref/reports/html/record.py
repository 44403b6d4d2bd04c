"""What was run, and what it printed."""

from collections.abc import Mapping
from pathlib import Path

from edgeref.contract.execution import STDERR_NAME, STDOUT_NAME
from edgeref.contract.result import Result
from edgeref.messages import excerpt, printable
from edgeref.reports.html.blocks import Block, Facts, Log

_LOG_BYTES = 32 << 10


def log_blocks(folder: Path) -> list[Block]:
    return [log for name in (STDERR_NAME, STDOUT_NAME) if (log := _log(folder / name))]


def _log(path: Path) -> Log | None:
    try:
        if path.is_symlink() or not path.is_file():
            return None
        with path.open("rb") as file:
            skipped = file.seek(max(0, path.stat().st_size - _LOG_BYTES))
            text = file.read(_LOG_BYTES).decode(errors="replace")
    except OSError:
        return None
    # Of a progress bar's many states, a terminal shows the last.
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in text.rstrip().split("\n")]
    remark = f"The last {_LOG_BYTES >> 10} KB. The run's folder has more." if skipped else ""
    return Log(path.name, remark, text=printable("\n".join(lines))) if text.strip() else None


def record_blocks(result: Result, show_paths: bool) -> list[Block]:
    run: dict[str, object] = {}
    for name, source in (("submission", result.submission), ("data", result.data)):
        if source:
            run |= {name: source.path if show_paths else None, f"{name} digest": source.digest}
    run["kind"] = result.submission and result.submission.kind
    if result.executions:
        run |= result.environment.model_dump()
    run["edgeref"] = result.edgeref_version
    settings = result.settings | (result.limits.model_dump() if result.limits else {})
    cards = {"Run": facts(run), "Settings and limits": facts(settings)}
    return [Facts(title, facts=known) for title, known in cards.items() if known]


def facts(values: Mapping[str, object], digits: int = 10) -> dict[str, str]:
    """Those that are known, as text."""
    texts = {name: _text(value, digits) for name, value in values.items() if value is not None}
    return {name: excerpt(text, 600) for name, text in texts.items() if text}


def _text(value: object, digits: int) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(_text(part, digits) for part in value)
    if isinstance(value, dict):
        return ", ".join(f"{name}: {text}" for name, text in facts(value, digits).items())
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)

"""Puts a run's sections in order, and fills the template."""

from collections.abc import Callable, Sequence
from pathlib import Path

from edgeref.challenges.registry import AnyChallenge
from edgeref.errors import EdgerefError, UsageError
from edgeref.messages import excerpt, printable
from edgeref.reports.html.blocks import Block, Note, Section
from edgeref.reports.stored_run import StoredRun
from edgeref.verdicts import Verdict

_TONES = {Verdict.ACCEPTED: "good", Verdict.DISQUALIFIED: "warn", Verdict.REFEREE_ERROR: "neutral"}


def render_report(run_folder: Path, *, data: Path | None = None, show_paths: bool = True) -> str:
    """The page for a folder that `--out` wrote. It shows truth and logs, so hidden data must not have one.

    `data` is where the data is now, if it has moved. Without `show_paths` this machine's folders stay unnamed.
    """
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from edgeref.reports.html.record import log_blocks, record_blocks
    from edgeref.reports.html.sensors import sensor_blocks
    from edgeref.reports.html.speed import speed_blocks
    from edgeref.reports.html.summary import tiles

    run = StoredRun.open(run_folder)
    if data and not data.exists():
        raise UsageError(f"{excerpt(data, 300)} does not exist. Give the folder of the run's data.")
    result = run.result
    challenge, findings = _findings(run, data, show_paths)
    logs = Section("Logs", log_blocks(run.folder))
    measured = [*findings, Section("Speed", speed_blocks(result)), Section("Sensors", sensor_blocks(result))]
    # Where the run failed, its logs are what the reader came for.
    sections = [*measured, logs] if result.metrics else [logs, *measured]
    sections.append(Section("Record", record_blocks(result, show_paths)))
    templates = Environment(
        loader=PackageLoader("edgeref.reports.html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html").render(
        result=result,
        title=challenge.title if challenge else "",
        tone=_TONES.get(result.verdict, "bad"),
        tiles=tiles(result, challenge),
        sections=[section for section in sections if section.blocks],
    )
    return printable(page)


def _findings(
    run: StoredRun, data: Path | None, show_paths: bool
) -> tuple[AnyChallenge | None, list[Section]]:
    """The challenge's own sections. What cannot be made is replaced by the reason."""
    from edgeref.reports.html.accuracy import breakdown_cards, metrics_card
    from edgeref.reports.html.challenges import sections_for
    from edgeref.reports.html.subject import Subject

    def excuse(error: EdgerefError) -> Block:
        return Note("Not shown", str(error) if show_paths else "The files that this needs are not at hand.")

    def attempt(make: Callable[[Subject], Sequence[Block]]) -> Sequence[Block]:
        try:
            return make(subject)
        except EdgerefError as error:
            return [excuse(error)]

    result, challenge = run.result, None
    try:
        challenge = run.challenge()
        if challenge.accuracy_metric not in result.metrics:
            return challenge, []
        subject = Subject(run.folder, result, challenge, run.statistics(challenge), data)
    except UsageError as error:
        stored = [metrics_card(result), *breakdown_cards(result), excuse(error)] if result.metrics else []
        return challenge, [Section("Accuracy", stored)]
    return challenge, [
        Section(title, [block for make in makers for block in attempt(make)])
        for title, makers in sections_for(challenge).items()
    ]

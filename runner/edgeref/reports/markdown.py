"""GitHub-flavoured Markdown, for a job summary or a comment on a pull request."""

import re
from collections.abc import Sequence

from edgeref.contract.result import Result
from edgeref.messages import printable
from edgeref.reports.tables import Table, bars_table, clocks_table, metrics_table, timing_remarks


def result_markdown(result: Result) -> str:
    tables = [metrics_table(result), bars_table(result), clocks_table(result)]
    particulars = result.message.removeprefix(result.verdict.meaning).strip()
    message = _fenced(particulars) if particulars else ""
    parts: list[str | Table] = [result.verdict.meaning, message, *tables, " ".join(timing_remarks(result))]
    return document(f"{result.challenge}: {result.verdict}", parts, result.warnings)


def document(title: str, parts: Sequence[str | Table], warnings: Sequence[str]) -> str:
    """A string among `parts` is Markdown already. Everything else is escaped."""
    blocks = [f"## {_inline(title)}", *(part if isinstance(part, str) else _table(part) for part in parts)]
    if warnings:
        blocks += ["**Warnings**", *map(_fenced, warnings)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(table: Table) -> str:
    if not table.rows:
        return ""
    header, *rows = ([_inline(cell) for cell in row] for row in [table.header, *table.rows])
    alignment = [":--", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, alignment, *rows])


def _inline(text: str) -> str:
    """Anything but plain words goes in a code span, where links, mentions and tags have no effect."""
    line = " ".join(printable(text).split())
    if not re.search(r"[^\w .,:;%()+@-]|@\D|\b_|_\b|www\.|:\w+:", line):
        return line
    ticks = _backticks(line, 1)
    return f"{ticks} {line} {ticks}".replace("\\|", "\\ |").replace("|", "\\|")


def _fenced(text: str) -> str:
    fence = _backticks(text, 3)
    return f"{fence}text\n{printable(text)}\n{fence}"


def _backticks(text: str, at_least: int) -> str:
    """More in a row than `text` has, so that it cannot close them."""
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])

"""The organiser's Markdown files. Raw HTML in them stays text."""

from functools import lru_cache
from typing import Literal

from markdown_it import MarkdownIt
from markupsafe import Markup

from edgeref.contest.folder import Contest, log
from edgeref.errors import FormatError
from edgeref.formats.documents import DOCUMENT_LIMIT_MB
from edgeref.formats.text import read_text

TextName = Literal["rules", "faq", "announcements"]


def text_of(contest: Contest, name: TextName) -> Markup:
    """Empty where the file is missing or empty."""
    path = contest.folder / f"{name}.md"
    try:
        return _rendered(read_text(path, DOCUMENT_LIMIT_MB)) if path.exists() else Markup()
    except FormatError as error:
        log.error("%s", error)
        return Markup("<p>This text cannot be read. The server's log tells the organiser why.</p>")


@lru_cache(maxsize=8)
def _rendered(text: str) -> Markup:
    return Markup(MarkdownIt("commonmark", {"html": False}).enable("table").render(text))

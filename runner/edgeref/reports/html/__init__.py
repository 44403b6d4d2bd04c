"""One self-contained page for a run. It has no scripts and fetches nothing."""

from edgeref.reports.html.page import render_report

__all__ = ["render_report"]

"""Holds runs against a baseline: is a difference real, and which items made it?"""

from edgeref.reports.comparison.comparing import compare_runs
from edgeref.reports.comparison.records import Comparison

__all__ = ["Comparison", "compare_runs"]

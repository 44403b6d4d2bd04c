"""The challenges, and the interface that a plug-in implements. See docs/extending.md."""

from edgeref.challenges.base import API_VERSION, Challenge, DataPaths, InputFile, Stage, Truth
from edgeref.challenges.settings import Settings
from edgeref.challenges.statistics import Statistics

__all__ = ["API_VERSION", "Challenge", "DataPaths", "InputFile", "Settings", "Stage", "Statistics", "Truth"]

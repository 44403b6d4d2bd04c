"""LPCVC 2025: relative depth from one phone image."""

from edgeref.challenges.depth.challenge import Depth

__all__ = ["Depth"]

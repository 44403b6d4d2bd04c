"""LPCVC 2023: semantic segmentation of drone images of disasters."""

from edgeref.challenges.segmentation.challenge import Segmentation

__all__ = ["Segmentation"]

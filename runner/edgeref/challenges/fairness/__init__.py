"""ESWEEK 2023: skin-disease classification, judged on accuracy, fairness and latency."""

from edgeref.challenges.fairness.challenge import Fairness

__all__ = ["Fairness"]

"""Reduces predictions, video by video, to a ranked list of hits and misses."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeref.challenges.statistics import Statistics
from edgeref.challenges.tubes.overlap import match
from edgeref.challenges.tubes.predictions import PredictionFile
from edgeref.challenges.tubes.settings import THRESHOLDS, TubeSettings
from edgeref.challenges.tubes.tracks import Floats
from edgeref.challenges.tubes.truth import TubeTruth
from edgeref.errors import FormatError
from edgeref.messages import summarise
from edgeref.progress import Progress

_SAME_TUBE_IOU, _SAME_SCORE = 0.9, 0.01


@dataclass
class _ScaleWatch:
    """Counts boxes that seem to be measured on something other than the canvas."""

    canvas: tuple[int, int]
    boxes: int = 0
    tiny: int = 0
    outside: int = 0

    def see(self, boxes: Floats) -> None:
        right, bottom = boxes[2:]
        self.boxes += len(right)
        self.tiny += int(np.count_nonzero((right <= 1.5) & (bottom <= 1.5)))
        self.outside += int(
            np.count_nonzero((right > 1.1 * self.canvas[0]) | (bottom > 1.1 * self.canvas[1]))
        )

    def warnings(self, name: str) -> list[str]:
        if self.tiny > 0.5 * self.boxes:
            finding = f"{self.tiny / self.boxes:.0%} of the boxes in {name} look normalised, from 0 to 1"
        elif self.outside > 0.1 * self.boxes:
            finding = (
                f"{self.outside / self.boxes:.0%} of the boxes in {name} reach well past the canvas, and "
                "look like the video's native pixels"
            )
        else:
            return []
        width, height = self.canvas
        return [f"{finding}. Such boxes match nothing: scale them to pixels on the {width}x{height} canvas."]


def measure(truth: TubeTruth, outputs: Path, settings: TubeSettings, progress: Progress) -> Statistics:
    """`truth_counts` by video and class, and for each detection `label`, `video`, `score` and `hit`.

    Detections are sorted by class, falling score, video name and position.
    """
    problems: list[str] = []
    columns: list[tuple[NDArray[Any], ...]] = []
    scale = _ScaleWatch(settings.canvas)
    with progress.task("Scoring", len(truth.items)) as show_done:
        predictions = PredictionFile(outputs, truth)
        for index, (video, tubes) in enumerate(zip(truth.items, truth.tubes, strict=True)):
            try:
                found = predictions.detections(video)
            except FormatError as error:
                problems.append(str(error))
            if not problems:
                scale.see(found.tubes.boxes)
                hit = match(found, tubes, THRESHOLDS, settings.gaps) >= 0
                videos = np.full(len(found.tubes), index, np.int32)
                columns.append((found.tubes.labels.astype(np.int32), videos, found.scores, hit))
            show_done(index + 1)
    if problems:
        raise FormatError(summarise(problems))
    warnings = [*truth.warnings, *predictions.warnings(), *scale.warnings(predictions.name)]
    return Statistics(truth.items, _ranked(truth, columns), {"classes": list(truth.classes)}, warnings)


def _ranked(truth: TubeTruth, columns: list[tuple[NDArray[Any], ...]]) -> dict[str, NDArray[Any]]:
    label, video, score, hit = (np.concatenate(parts, axis=-1) for parts in zip(*columns, strict=True))
    order = np.lexsort((-score, label))
    counts = [np.bincount(tubes.labels, minlength=len(truth.classes)) for tubes in truth.tubes]
    return {
        "truth_counts": np.array(counts, np.int32),
        "label": label[order],
        "video": video[order],
        "score": score[order],
        "hit": hit.take(order, axis=1),
    }


def differing_share(truth: TubeTruth, first: Path, second: Path, items: Sequence[str]) -> float:
    """The share of two files' tubes that have no twin in the other: nearly the same boxes and score."""
    files = PredictionFile(first, truth), PredictionFile(second, truth)
    tubes = twins = 0
    for video in items:
        one, other = (file.detections(video) for file in files)
        # Among equal tubes the first is taken, so they must be in the order in which their twins come.
        other = other.by_falling_score()
        (partners,) = match(one, other.tubes, (_SAME_TUBE_IOU,), "aligned")
        paired = partners >= 0
        twins += 2 * int(
            np.isclose(one.scores[paired], other.scores[partners[paired]], _SAME_SCORE, _SAME_SCORE).sum()
        )
        tubes += len(one.tubes) + len(other.tubes)
    return 1 - twins / tubes if tubes else 0.0

"""One video's tubes as flat arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

MAX_FRAME = 10**9


def positions_within(lengths: Integers) -> Integers:
    """0, 1, 2 ... for each of the runs of these lengths, end to end."""
    positions: Integers = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    return positions


@dataclass(frozen=True)
class Tubes:
    labels: Integers
    lengths: Integers
    """How many boxes each tube has; at least one."""
    frames: Integers
    """For each box, tube after tube, rising within a tube."""
    boxes: Floats
    """Rows x1, y1, x2 and y2, in pixels of the canvas."""

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def starts(self) -> Integers:
        """The index of each tube's first box."""
        starts: Integers = self.lengths.cumsum() - self.lengths
        return starts

    @cached_property
    def first_frames(self) -> Integers:
        return self.frames[self.starts]

    @cached_property
    def last_frames(self) -> Integers:
        return self.frames[self.starts + self.lengths - 1]

    @cached_property
    def hulls(self) -> Floats:
        """For each tube, the smallest box around all of its boxes."""
        low = np.minimum.reduceat(self.boxes[:2], self.starts, axis=1)
        return np.concatenate([low, np.maximum.reduceat(self.boxes[2:], self.starts, axis=1)])

    def owner(self, box: int) -> int:
        """The tube that a box belongs to."""
        return int(np.searchsorted(self.starts, box, side="right")) - 1

    def inverted(self) -> NDArray[np.bool_]:
        """Which boxes end before they start."""
        inverted: NDArray[np.bool_] = (self.boxes[2] < self.boxes[0]) | (self.boxes[3] < self.boxes[1])
        return inverted


@dataclass(frozen=True)
class Detections:
    """Predicted tubes, which have no gaps, in the order of their list."""

    tubes: Tubes
    scores: Floats

    def by_falling_score(self) -> "Detections":
        order = np.argsort(-self.scores, kind="stable")
        tubes, lengths = self.tubes, self.tubes.lengths[order]
        boxes = np.repeat(tubes.starts[order], lengths) + positions_within(lengths)
        ranked = Tubes(tubes.labels[order], lengths, tubes.frames[boxes], tubes.boxes.take(boxes, axis=1))
        return Detections(ranked, self.scores[order])

"""The Dice coefficient, from arrays of class ids."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Above this share of pixels starting a run, counting pixel by pixel is quicker.
_NOISY_SHARE = 0.2


def confusion(truth: NDArray[np.uint8], prediction: NDArray[np.uint8], classes: int) -> NDArray[np.int64]:
    """Pixel counts, truth in rows and prediction in columns. Truth ids of `classes` or more are left out.

    Label maps are mostly long runs of one value, so runs are counted instead of pixels.
    """
    truth, prediction = truth.ravel(), prediction.ravel()
    ends_run = np.empty(truth.size, np.bool_)
    np.not_equal(truth[1:], truth[:-1], out=ends_run[:-1])
    ends_run[:-1] |= prediction[1:] != prediction[:-1]
    ends_run[-1] = True
    lengths = None
    if np.count_nonzero(ends_run) < _NOISY_SHARE * truth.size:
        ends = ends_run.nonzero()[0]
        lengths = ends + 1
        lengths[1:] -= ends[:-1] + 1
        truth, prediction = truth[ends], prediction[ends]
    cells = truth.astype(np.intp) * classes + prediction
    counts = np.bincount(cells, weights=lengths, minlength=classes * classes)
    return counts[: classes * classes].reshape(classes, classes).astype(np.int64)


def class_dice(hits: NDArray[Any], in_truth: NDArray[Any], predicted: NDArray[Any]) -> NDArray[np.float64]:
    """2TP / (2TP + FP + FN), which is 2 hits / (in truth + predicted). NaN for a class that is in neither."""
    with np.errstate(invalid="ignore"):
        dice: NDArray[np.float64] = 2.0 * hits / (in_truth + predicted)
    return dice


def image_dice(hits: NDArray[Any], in_truth: NDArray[Any], predicted: NDArray[Any]) -> NDArray[np.float64]:
    """For each row, the mean of `class_dice` over the classes in the truth or the prediction."""
    dice: NDArray[np.float64] = np.nanmean(class_dice(hits, in_truth, predicted), axis=-1)
    return dice

"""Scales a relative prediction to the truth, and compares the two pixel by pixel."""

import numpy as np
from numpy.typing import NDArray

_ZERO = 1e-5
_SAME_WITHIN = 0.01

Floats = NDArray[np.float64]


def without_zeros(depth: Floats) -> Floats:
    """Zeros and negative values become 1e-5."""
    return np.where(depth > 0, depth, _ZERO)


def aligned(truth_m: Floats, prediction: Floats, among: NDArray[np.bool_] | None) -> Floats:
    """prediction * median(truth) / median(prediction), with the medians taken `among` some pixels or all."""
    chosen = ... if among is None else among
    scale = float(np.median(truth_m[chosen]) / np.median(prediction[chosen]))
    return prediction * scale


def pixel_errors(truth_m: Floats, prediction_m: Floats) -> dict[str, float]:
    """With truth t and prediction p, both positive:

    mae = mean |t-p|, rmse = sqrt(mean (t-p)^2), rmse_log = sqrt(mean (ln t - ln p)^2),
    abs_rel = mean |t-p|/t, sq_rel = mean (t-p)^2/t, and delta<k> = the share with max(t/p, p/t) < 1.25^k.
    """
    error_m = np.abs(truth_m - prediction_m)
    relative = error_m / truth_m
    ratio = np.maximum(truth_m / prediction_m, prediction_m / truth_m)
    errors = {
        "mae": error_m.mean(),
        "rmse": np.sqrt(np.square(error_m).mean()),
        "rmse_log": np.sqrt(np.square(np.log(ratio)).mean()),
        "abs_rel": relative.mean(),
        "sq_rel": (relative * error_m).mean(),
        **{f"delta{power}": np.count_nonzero(ratio < 1.25**power) / ratio.size for power in (1, 2, 3)},
    }
    return {metric: float(value) for metric, value in errors.items()}


def differing_share(timed: Floats, scored: Floats) -> float:
    """The share of pixels that differ by over 1% of the scored value, or of its median if that is more.

    The tolerance is relative because scale does not affect the score: tiny values must not all agree.
    """
    timed, scored = without_zeros(timed), without_zeros(scored)
    return float(np.mean(np.abs(timed - scored) > _SAME_WITHIN * np.maximum(scored, np.median(scored))))

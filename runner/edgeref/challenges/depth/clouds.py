"""Point clouds from depth maps, and how near two clouds are."""

import numpy as np
from numpy.typing import NDArray
from pykdtree.kdtree import KDTree

from edgeref.challenges.depth.settings import DepthSettings

_NO_OVERLAP = 0.001
# From far enough away, all points are at one distance after rounding, and a search would visit every one.
# Slack at the level of that rounding prunes them.
_ROUNDING_SLACK = 1e-14

Floats = NDArray[np.float64]


def camera_rays(settings: DepthSettings) -> Floats:
    """((u - cx) / f, (v - cy) / f, 1) for each pixel in row-major order. Times its depth, that is its point.

    The published geometry counts pixels by columns, and leaves the intrinsics at the camera's full size.
    """
    width, height = settings.image_size
    index = np.arange(width * height)
    if settings.geometry == "published":
        (u, v), shrink = np.divmod(index, height), 1.0
    else:
        (v, u), shrink = np.divmod(index, width), settings.camera_width_px / width
    focal_px = settings.focal_px / shrink
    across, down = (
        (u - settings.centre_x_px / shrink) / focal_px,
        (v - settings.centre_y_px / shrink) / focal_px,
    )
    return np.stack([across, down, np.ones(len(index))], axis=1)


def cloud_scores(truth: Floats, prediction: Floats, threshold_m: float) -> dict[str, float]:
    """P is the share of predicted points nearer than the threshold to the truth, and R the reverse.

    f_score = 100 * 2PR / (P + R) and iou = 100 * PR / (P + R - PR); both are 100 P when P and R are under
    0.001. chamfer is the sum of the two mean distances.
    """
    to_truth_m, to_prediction_m = _nearest_m(prediction, truth), _nearest_m(truth, prediction)
    precision, recall = (
        float(np.mean(to_truth_m < threshold_m)),
        float(np.mean(to_prediction_m < threshold_m)),
    )
    f_score = iou = precision
    if max(precision, recall) >= _NO_OVERLAP:
        both = precision * recall
        f_score, iou = 2 * both / (precision + recall), both / (precision + recall - both)
    chamfer_m = float(to_truth_m.mean() + to_prediction_m.mean())
    return {"f_score": 100 * f_score, "iou": 100 * iou, "chamfer": chamfer_m}


def _nearest_m(points: Floats, cloud: Floats) -> Floats:
    distances_m: Floats = KDTree(cloud).query(points, eps=_ROUNDING_SLACK)[0]
    return distances_m

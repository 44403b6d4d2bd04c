"""Student's t distribution, without the weight of SciPy."""

import math

import numpy as np
from numpy.typing import NDArray

_STEPS = 4096


def two_sided_p(t: float, freedom: int) -> float:
    """P(|T| >= |t|)."""
    angles, tails = _tails(freedom)
    return float(np.interp(math.atan(abs(t) / math.sqrt(freedom)), angles, tails))


def critical_t(p: float, freedom: int) -> float:
    """The t whose `two_sided_p` is `p`."""
    angles, tails = _tails(freedom)
    return math.sqrt(freedom) * math.tan(np.interp(p, tails[::-1], angles[::-1]))


def _tails(freedom: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """With t = sqrt(freedom) tan(angle), the density is cos(angle)^(freedom - 1) on a finite range."""
    angles = np.linspace(0, min(math.pi / 2, 12 / math.sqrt(freedom)), _STEPS + 1, dtype=np.float64)
    density = np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1)
    tails = np.append(density[::-1].cumsum()[::-1], 0)
    return angles, tails / tails[0]

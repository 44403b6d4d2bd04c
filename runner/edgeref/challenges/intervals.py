"""Seeded bootstrap over a challenge's items."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from edgeref.challenges.registry import AnyChallenge
from edgeref.challenges.statistics import Statistics
from edgeref.contract.result import Timing

RESAMPLES = 1000
SEED = 2023
_BLOCK_CELLS = 1 << 17

Floats = NDArray[np.float64]


def resampled_weights(included: NDArray[np.bool_], seed: int = SEED) -> Iterator[Floats]:
    """Blocks of rows. A row says how often each item is drawn from the included ones, with replacement."""
    pool = np.flatnonzero(included)
    items = len(included)
    generator = np.random.default_rng(seed)
    # Few items mean much work for each, so blocks are as tall as a small amount of memory allows.
    block_rows = max(1, _BLOCK_CELLS // items)
    for start in range(0, RESAMPLES, block_rows):
        rows = min(block_rows, RESAMPLES - start)
        cells = pool[generator.integers(len(pool), size=(rows, len(pool)))]
        cells += np.arange(rows)[:, None] * items
        yield np.bincount(cells.ravel(), minlength=rows * items).reshape(rows, items).astype(np.float64)


def bootstrap(
    challenge: AnyChallenge,
    statistics: Statistics,
    timing: Timing,
    included: NDArray[np.bool_],
    seed: int = SEED,
) -> dict[str, Floats]:
    """Each metric, and `score` if there is one, for every resample. One seed gives paired resamples."""
    blocks = [challenge.resampled(statistics, weights) for weights in resampled_weights(included, seed)]
    samples = {metric: np.concatenate([block[metric] for block in blocks]) for metric in blocks[0]}
    fixed = challenge.time_metrics(timing.seconds_per_item) if timing.seconds_per_item else {}
    scores = [
        challenge.score(dict(zip(samples, row, strict=True)) | fixed, timing.seconds_per_item, timing.joules_per_item)
        for row in zip(*(values.tolist() for values in samples.values()), strict=True)
    ]
    if None not in scores:
        samples["score"] = np.array(scores, dtype=np.float64)
    return samples


def interval(samples: Floats) -> tuple[float, float] | None:
    """The central 95% of the resamples in which the figure is defined."""
    ordered = np.sort(samples[np.isfinite(samples)])
    if not len(ordered):
        return None
    tail = int(0.025 * len(ordered))
    return float(ordered[tail]), float(ordered[-1 - tail])

"""Draws the items that a latency stage times."""

import hashlib
import heapq
import os
from collections.abc import Sequence

_SEED = b"edgeref-timed-subset-1"


def timed_subset(items: Sequence[str], count: int) -> list[str]:
    """`count` of the items, or all where there are fewer, in their own order.

    The draw is by a seeded hash of each name, so no version of Python or NumPy changes it.
    """
    drawn = set(
        heapq.nsmallest(count, items, lambda item: hashlib.sha256(_SEED + os.fsencode(item)).digest())
    )
    return [item for item in items if item in drawn]

"""TACO's 64 activities, and the challenge's settings."""

from itertools import permutations

from pydantic import Field

from edgeref.challenges.settings import Settings

_ROUTES = [f"z{start}-z{end}" for start, end in permutations(range(1, 5), 2)]
_CROSSINGS = [f"c{start}-c{end}" for start, end in permutations(range(1, 5), 2) if (start - end) % 2]
_WAYS = {"c": _ROUTES, "c+": _ROUTES, "k": _ROUTES, "k+": _ROUTES, "p": _CROSSINGS, "p+": _CROSSINGS}

CLASSES = tuple(f"{group}:{way}" for group, ways in _WAYS.items() for way in ways)
GROUPS = {
    group: [index for index, name in enumerate(CLASSES) if name.startswith(f"{group}:")]
    for group in ("c", "k", "p", "c+", "k+", "p+")
}
"""The classes of four-wheelers, two-wheelers and pedestrians, alone and in groups."""


class ActivitySettings(Settings):
    min_map: float | None = Field(None, ge=0, le=1, description="The accuracy bar.")

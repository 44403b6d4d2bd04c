"""What a check has found, and how sure it is."""

from enum import IntEnum
from typing import NamedTuple


class Reach(IntEnum):
    """Whether a piece of a program runs. Of two pieces, one inside the other, the lesser holds."""

    GUARDED = 0
    """The program copes with its failure, or chooses it by the platform."""
    POSSIBLE = 1
    CERTAIN = 2


class Finding(NamedTuple):
    reach: Reach
    message: str

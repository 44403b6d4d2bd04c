"""The ROAD++ tube tasks' settings."""

from typing import Literal

from pydantic import Field

from edgeref.challenges.settings import Settings, Size

THRESHOLDS = (0.1, 0.2, 0.5)

Gaps = Literal["published", "aligned"]


class TubeSettings(Settings):
    split: str | None = Field(
        None,
        coerce_numbers_to_str=True,
        description="The videos to score, where the truth has several splits.",
    )
    canvas: Size = Field((840, 600), description="The width and height that boxes are measured on.")
    gaps: Gaps = Field("published", description="How a truth tube with missing frames is compared.")
    empty_classes: Literal["zero", "skip"] = Field(
        "zero", description="Whether a class with no truth scores 0 or is left out of the mean."
    )
    min_map: float | None = Field(None, ge=0, le=100, description="The accuracy bar, in percent.")

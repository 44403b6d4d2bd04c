"""The 2023 contest's settings."""

from typing import Literal

from pydantic import Field, PositiveFloat

from edgeref.challenges.settings import Names, Settings, Size

CLASSES = (
    "background",
    "avalanche",
    "building undamaged",
    "building damaged",
    "cracks/fissures/subsidence",
    "debris/mud/rock flow",
    "fire/flare",
    "flood/water/river",
    "ice flow",
    "lava flow",
    "person",
    "pyroclastic flow",
    "road/bridge",
    "vehicle",
)


class SegmentationSettings(Settings):
    classes: Names = Field(
        CLASSES, min_length=2, max_length=255, description="Their names, in the order of ids."
    )
    image_size: Size = Field((512, 512), description="Width and height of truth and outputs.")
    min_dice: float | None = Field(0.50126944, ge=0, le=1, description="The accuracy bar.")
    max_seconds_per_image: PositiveFloat | None = Field(0.10817169, description="The speed bar.")
    cost: Literal["time", "energy"] = Field("time", description="The score divides by seconds or joules.")

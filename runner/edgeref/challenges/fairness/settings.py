"""The 2023 contest's settings."""

from pydantic import Field, PositiveFloat

from edgeref.challenges.settings import Names, Settings, Size

CLASSES = ("BCC", "BKL", "MEL", "NV", "unknown", "VASC")


class FairnessSettings(Settings):
    classes: Names = Field(CLASSES, min_length=2, description="Their names, in the order of ids.")
    reference_group: str | None = Field(None, description="Unset, it is the group with the fewest images.")
    worst_spd: PositiveFloat = Field(0.2, description="The `spd` at which `fairness` reaches 0.")
    worst_latency_s: PositiveFloat = Field(
        100, description="The time for 100 images at which `latency_score` reaches 0."
    )
    latency_runs: int = Field(10, ge=1, le=100, description="How often the latency stage runs.")
    latency_images: int = Field(100, ge=1, description="How many images the latency stage times.")
    image_size: Size = Field((224, 224), description="The input of a model that leaves its size open.")
    min_accuracy: float | None = Field(None, ge=0, le=1, description="The accuracy bar.")

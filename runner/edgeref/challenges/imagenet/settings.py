"""The challenge's settings, and ImageNet's class names."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from edgeref.challenges.settings import Settings
from edgeref.errors import FormatError
from edgeref.formats.labels import read_labels, short_name

RANKS = 10


def _listed(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        return read_labels(Path(value)) if value.lower().endswith(".txt") else value.split(",")
    except FormatError as error:
        raise ValueError(f"names a label file. {error}") from None


class ImageNetSettings(Settings):
    classes: Annotated[tuple[str, ...], Field(min_length=2), BeforeValidator(_listed)] | None = Field(
        None,
        description="A model's outputs in order, as names or as a .txt file. Unset, they are ImageNet's.",
    )
    min_top1: float | None = Field(None, ge=0, le=1, description="The accuracy bar.")
    time_limit_s: float = Field(7200, gt=0, le=7 * 86400, description="For one execution.")

    def class_names(self) -> list[str]:
        """ImageNet's are in the order of their WordNet ids, as published models have them."""
        if self.classes is None:
            return read_labels(Path(__file__).with_name("class_names.txt"))
        return [short_name(name) for name in self.classes]

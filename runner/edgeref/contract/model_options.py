"""What a manifest may say about a model file."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from edgeref.contract.models import Authored


class ModelInput(Authored):
    """How an RGB image becomes the input: (pixel * scale - mean) / deviation. The default is the challenge's."""

    size: tuple[PositiveInt, PositiveInt] | None = Field(None, description="Height and width.")
    layout: Literal["nchw", "nhwc"] | None = None
    scale: PositiveFloat | None = Field(None, description="Multiplies pixel values of 0 to 255.")
    mean: tuple[float, float, float] | None = None
    deviation: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None


class ModelOptions(Authored):
    """The keys of a manifest that only a model may have. Each defaults to null."""

    input: ModelInput | None = None

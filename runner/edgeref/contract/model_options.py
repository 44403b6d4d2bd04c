"""What a manifest may say about a model file."""

from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt

from edgeref.contract.models import Authored


def _lower_case(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _for_each_channel(value: object) -> object:
    return (value,) * 3 if isinstance(value, int | float) else value


def _for_each_side(value: object) -> object:
    return (value,) * 2 if isinstance(value, int) else value


def _inside_the_submission(name: str) -> str:
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise ValueError("must be a relative path that stays inside the submission.")
    return str(path)


RelativePath = Annotated[
    str, Field(min_length=1, max_length=255, pattern=r"^[^\x00]*$"), AfterValidator(_inside_the_submission)
]
_AnyCase = BeforeValidator(_lower_case)
_Channels = BeforeValidator(_for_each_channel, json_schema_input_type=float | tuple[float, float, float])
_Sides = BeforeValidator(_for_each_side, json_schema_input_type=PositiveInt | tuple[PositiveInt, PositiveInt])


class ModelInput(Authored):
    """How an image becomes the input: (pixel * scale - mean) / deviation. The default is the challenge's."""

    size: Annotated[tuple[PositiveInt, PositiveInt], _Sides] | None = Field(
        None, description="Height and width, where the model leaves them open."
    )
    layout: Annotated[Literal["nchw", "nhwc"], _AnyCase] | None = None
    channels: Annotated[Literal["rgb", "bgr"], _AnyCase] | None = None
    crop: Annotated[Literal["none", "centre", "square"], _AnyCase] | None = Field(
        None, description="Only where the output is a label."
    )
    resize: Annotated[Literal["bilinear", "opencv", "tflite"], _AnyCase] | None = None
    scale: PositiveFloat | None = Field(None, description="Multiplies pixel values of 0 to 255.")
    mean: Annotated[tuple[float, float, float], _Channels] | None = None
    deviation: Annotated[tuple[PositiveFloat, PositiveFloat, PositiveFloat], _Channels] | None = None


class ModelOptions(Authored):
    """The keys of a manifest that only a model may have. Each defaults to null."""

    input: ModelInput | None = None
    output: str | None = Field(
        None, max_length=1000, description="The output to read. Unset, it is the first with a fitting shape."
    )
    labels: RelativePath | None = Field(
        None, description="A classifier's label file: a name for each of its outputs, one a line."
    )
    precision: Annotated[Literal["fp32", "fp16"], _AnyCase] | None = Field(
        None, description="Of the engine that TensorRT builds from an ONNX file."
    )

"""The 2025 contest's settings."""

from typing import Literal

from pydantic import Field, PositiveFloat

from edgeref.challenges.settings import Settings, Size

METRICS = (
    "f_score",
    "iou",
    "chamfer",
    "mae",
    "rmse",
    "rmse_log",
    "abs_rel",
    "sq_rel",
    "delta1",
    "delta2",
    "delta3",
)


class DepthSettings(Settings):
    geometry: Literal["published", "corrected"] = Field(
        "published", description="`published` keeps the organisers' two defects in the point clouds."
    )
    median: Literal["all", "confident"] = Field(
        "all", description="The pixels whose medians give a prediction its scale."
    )
    image_size: Size = Field((640, 480), description="Width and height of the model's input and output.")
    threshold_m: PositiveFloat = Field(
        0.1, description="A point nearer than this to the other cloud is a hit."
    )
    focal_px: PositiveFloat = Field(1591.1095, description="The camera's focal length.")
    centre_x_px: float = Field(945.64465, description="The camera's principal point.")
    centre_y_px: float = Field(722.8234, description="The camera's principal point.")
    camera_width_px: int = Field(1920, ge=1, description="The image width that those three are for.")
    latency_images: int = Field(100, ge=1, description="How many images the latency stage times.")
    min_f_score: float | None = Field(None, ge=0, le=100, description="The accuracy bar.")
    max_seconds_per_image: PositiveFloat | None = Field(
        0.03, description="The speed bar. Reaching it ends the run before accuracy is computed."
    )
    output_mb: int = Field(
        6144, ge=1, le=1 << 24, description="The most that one execution may write: 2,000 float64 maps fit."
    )
    time_limit_s: float = Field(3600, gt=0, le=7 * 86400, description="For one execution.")

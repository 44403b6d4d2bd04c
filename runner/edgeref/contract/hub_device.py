"""The `[hub]` table of a device's profile."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from edgeref.contract.models import Authored


class HubDevice(Authored):
    """A device on Qualcomm AI Hub, and how to use it."""

    name: str = Field(min_length=1, description="As `qai-hub list-devices` spells it.")
    os: str = Field("", description="A version such as `15`. Empty lets the Hub choose.")
    compile_options: str = Field("", description="For the ONNX files that edgeref compiles.")
    run_options: str = Field("", description="For profile and inference jobs, such as `--compute_unit npu`.")
    latency: Literal["median", "estimate"] = Field(
        "median", description="The figure that counts: the median of the iterations, or the Hub's estimate."
    )
    chunk_mb: PositiveInt = Field(512, description="The most input in one data set, before compression.")
    wait_limit_s: PositiveFloat = Field(
        4 * 3600, description="The default time limit: how long one Hub job may take, its queueing included."
    )
    outage_limit_s: PositiveFloat = Field(180, description="How long one request may go on failing.")

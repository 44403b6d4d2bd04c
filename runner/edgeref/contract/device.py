"""A device's profile."""

from typing import Literal

from pydantic import Field, PositiveInt

from edgeref.contract.models import Authored


class DeviceProfile(Authored):
    """What a device offers a submission."""

    name: str = Field(pattern=r"^[a-z0-9]+([._-][a-z0-9]+)*$")
    description: str = ""
    executor: Literal["docker", "aihub"] = "docker"
    image: str = Field("cpu", description="The folder in images/ that builds its image.")
    architecture: Literal["amd64", "arm64"] | None = Field(None, description="Null is the engine's own.")
    python: str = Field("3.11", description="The version of Python in its image.")
    memory_mb: PositiveInt = 4096
    cores: PositiveInt | None = Field(None, description="Null is all of the machine's.")

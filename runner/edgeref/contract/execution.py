"""The record of one job's execution: execution.json in its folder."""

from pydantic import Field

from edgeref.contract.hub_run import HubRun
from edgeref.contract.model_run import ModelRun
from edgeref.contract.models import Record, Text
from edgeref.contract.readings import SensorReadings
from edgeref.verdicts import Verdict

EXECUTION_NAME = "execution.json"
OUTPUTS_NAME = "outputs"
STDOUT_NAME = "stdout.log"
STDERR_NAME = "stderr.log"


class Environment(Record):
    """Where a submission ran. All null for outputs that were only scored."""

    device: str | None = None
    executor: str | None = None
    image: str | None = Field(None, description="The id of the container's image.")
    emulated: bool = Field(False, description="The image's architecture was not the machine's.")
    isolated: bool | None = None
    architecture: str | None = None
    engine: Text | None = None
    cores: int | None = None
    swap_mb: int | None = Field(None, description="The swap that the device's profile allowed.")
    worker: Text | None = Field(None, description="The board that ran it, in a fleet.")


class Execution(Record):
    """What happened when one job ran. Its times are totals over its own items."""

    name: str
    stage: str
    items: int
    environment: Environment
    failure: Verdict | None = Field(None, description="Null where the program ended well.")
    message: Text = ""
    warnings: list[Text] = []
    exit_status: int | None = None
    reported_s: float | None = None
    reported_line: Text | None = Field(None, description="The line of stdout that gave `reported_s`.")
    measured_s: float | None = None
    wall_s: float | None = None
    energy_j: float | None = Field(None, description="Drawn by the device during the run.")
    sensors: SensorReadings | None = None
    model: ModelRun | None = None
    hub: HubRun | None = None
    outputs_digest: str | None = None
    disagreement: float | None = Field(
        None, description="The share of its outputs that differ from those that were scored."
    )

"""The image that a job runs in. Finding one that is built takes one request; the builders load on demand."""

from pathlib import Path

from edgeref.contract.device import DeviceProfile
from edgeref.contract.job import Job
from edgeref.devices.engine import Engine
from edgeref.devices.images.recipe import Recipe
from edgeref.devices.images.store import Image, building_alone, describe, inspect
from edgeref.progress import SILENT, Progress

__all__ = ["Image", "device_image", "device_tag", "image_for"]


def image_for(engine: Engine, job: Job, submission_dir: Path, progress: Progress = SILENT) -> Image:
    """The device's image, that with the submission's requirements on top, or the submission's own."""
    return device_image(engine, job.device, progress)


def device_tag(engine: Engine, device: DeviceProfile) -> str:
    return Recipe.named(device.image).tag(device.architecture or engine.architecture)


def device_image(
    engine: Engine, device: DeviceProfile, progress: Progress = SILENT, *, rebuild: bool = False
) -> Image:
    """The device's image, built first if the engine lacks it."""
    tag = device_tag(engine, device)
    details = None if rebuild else inspect(engine, tag)
    if details is None:
        from edgeref.devices.images.building import build_device_image

        with building_alone(progress):
            details = None if rebuild else inspect(engine, tag)
            details = details or build_device_image(engine, device, tag, progress)
    return describe(engine, details)

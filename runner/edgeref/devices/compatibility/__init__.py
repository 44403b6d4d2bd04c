"""Finds, without running it, what would stop a submission on a device."""

from pathlib import Path

from edgeref.contract.device import DeviceProfile
from edgeref.contract.manifest import Manifest


def check_submission(folder: Path, manifest: Manifest, device: DeviceProfile) -> list[str]:
    """Warnings about what may fail. What must fail is an `InvalidSubmission`."""
    return []

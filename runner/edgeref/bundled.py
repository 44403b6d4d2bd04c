"""Finds images/, schemas/ and examples/: inside the package in a wheel, beside runner/ in a checkout."""

from pathlib import Path
from typing import Literal


def bundled(folder: Literal["images", "schemas", "examples"]) -> Path:
    package = Path(__file__).resolve().parent
    installed = package / "_bundled" / folder
    return installed if installed.is_dir() else package.parents[1] / folder

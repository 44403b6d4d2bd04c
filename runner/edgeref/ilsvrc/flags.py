"""The tool's flags, and the checks that need no file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeref.challenges.imagenet.challenge import PREPARATION
from edgeref.errors import UsageError
from edgeref.messages import unknown

_CROPS = {"centre": "centre", "center": "centre", "square": "square"}
_DELEGATES = ("cpu", "gpu", "hexagon", "nnapi", "xnnpack")


@dataclass(frozen=True)
class Flags:
    model_file: Path
    ground_truth_images_path: Path
    ground_truth_labels: Path
    model_output_labels: Path
    output_file_path: Path | None = None
    proto_output_file_path: Path | None = None
    blacklist_file_path: Path | None = None
    num_images: int = 0
    num_threads: int = 4
    num_ranks: int = 10
    num_interpreter_threads: int = 1
    delegate: str | None = None
    crop: str = "centre"
    input_mean: float | None = None
    input_std: float | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        for name, least in (
            ("num_images", 0),
            ("num_threads", 1),
            ("num_ranks", 1),
            ("num_interpreter_threads", 1),
        ):
            if getattr(self, name) < least:
                raise UsageError(f"--{name} is {getattr(self, name)}. Give {least} or more.")
        if self.crop not in _CROPS:
            raise UsageError(unknown("crop", self.crop, set(_CROPS.values())))
        if self.delegate and self.delegate not in _DELEGATES:
            raise UsageError(unknown("delegate", self.delegate, _DELEGATES))
        if self.delegate and self.model_file.suffix.lower() != ".tflite":
            raise UsageError("--delegate is for a .tflite model. Leave it out.")

    def tensors(self, outputs: int) -> dict[str, Any]:
        """The description for the harness. Labels are their own positions, so no name crosses a CSV file."""
        return {
            "input": PREPARATION | {"crop": _CROPS[self.crop]},
            "output": {
                "kind": "labels",
                "labels": [str(index) for index in range(outputs)],
                "ranks": self.num_ranks,
            },
            "runtime": {"threads": self.num_interpreter_threads, "delegate": self.delegate},
        }

    def manifest(self) -> dict[str, Any]:
        """What submission.json would say about the model."""
        normalisation = {"mean": self.input_mean, "deviation": self.input_std}
        return {
            "schema_version": 1,
            "model": f"model{self.model_file.suffix.lower()}",
            "input": normalisation,
        }

"""Joins the challenge's description of its tensors with what a manifest says about its model."""

from pathlib import Path
from typing import Any

from edgeref.contract.model_options import ModelOptions
from edgeref.errors import InvalidSubmission, blame
from edgeref.formats.labels import read_labels

MAX_LABELS = 100_000


def describe(tensors: dict[str, Any] | None, options: ModelOptions, submission: Path) -> dict[str, Any]:
    """The document that drives the harness. Options that do not suit the challenge are `InvalidSubmission`."""
    if tensors is None:
        raise InvalidSubmission("This challenge takes no model file. Submit a program or its predictions.")
    chosen = options.input.model_dump(mode="json", exclude_none=True) if options.input else {}
    output = dict(tensors["output"])
    if output["kind"] != "labels" and (options.labels or chosen.get("crop", "none") != "none"):
        key = "labels" if options.labels else "crop"
        raise InvalidSubmission(f"submission.json: '{key}' is for a classifier. Remove it.")
    if options.output is not None:
        output["name"] = options.output
    if options.labels is not None:
        with blame(InvalidSubmission):
            labels = read_labels(submission / options.labels)
        if len(labels) > MAX_LABELS:
            raise InvalidSubmission(
                f"The label file has over {MAX_LABELS:,} names. Give one for each output."
            )
        output |= {"labels": labels, "background": False}
    return tensors | {"chosen": chosen, "output": output}

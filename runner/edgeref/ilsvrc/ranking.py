"""Runs the model on the host, with an interpreter for each thread."""

import os
import queue
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeref.contract.manifest import Manifest
from edgeref.errors import RefereeError, UsageError, require_extra
from edgeref.executors.model_description import describe
from edgeref.harness.faults import BadOutput, HarnessError, InferenceFailed, Unavailable
from edgeref.harness.feed import Feed
from edgeref.harness.model import Model, failing_as
from edgeref.harness.outputs import Labels
from edgeref.harness.runtimes import open_model
from edgeref.ilsvrc.flags import Flags
from edgeref.messages import printable
from edgeref.parallel import core_count, for_each_index
from edgeref.progress import Progress

LABEL_COUNT_ADVICE = (
    "Or correct --model_output_labels, which needs a line for each output, background included."
)


@dataclass(frozen=True)
class Work:
    flags: Flags
    manifest: Manifest
    tensors: dict[str, Any]
    folder: Path
    names: Sequence[str]
    record: Callable[[int, Sequence[int]], None]
    """Takes an image's position in `names`, and the indices of its best outputs."""
    progress: Progress


def rank_on_host(work: Work) -> tuple[str, list[str]]:
    """Record every image. Returns the back end and warnings."""
    try:
        return _rank(work)
    except Unavailable as error:
        raise RefereeError(printable(str(error))) from None
    except HarnessError as error:
        advice = f" {LABEL_COUNT_ADVICE}" if isinstance(error, BadOutput) else ""
        raise UsageError(printable(f"{error}{advice}")) from None


def _rank(work: Work) -> tuple[str, list[str]]:
    description = describe(work.tensors, work.manifest, work.folder)
    # More threads than cores would only take turns.
    threads = min(work.flags.num_threads, core_count(), len(work.names))
    models = [_open(work.flags.model_file, description) for _ in range(threads)]
    feed = Feed(description, models[0].inputs)
    labels = Labels(description, feed)
    idle: queue.SimpleQueue[Model] = queue.SimpleQueue()
    for model in models:
        model.bind(feed.shape)
        idle.put(model)

    def rank_batch(number: int) -> None:
        start = number * feed.batch
        names = work.names[start : start + feed.batch]
        batch = feed.prepare([os.path.join(work.folder, name) for name in names])
        model = idle.get()
        try:
            with failing_as(InferenceFailed, "The model failed while it ran", "Check it with its runtime."):
                outputs = model.run(batch)
        finally:
            idle.put(model)
        for offset, scores in enumerate(labels.items(names, outputs)):
            work.record(start + offset, labels.ranking(names[offset], scores).tolist())

    batches = -(-len(work.names) // feed.batch)
    with work.progress.task("Evaluating", batches) as show_done:
        for_each_index(batches, rank_batch, show_done, threads=threads)
    return models[0].backend, feed.warnings()


def _open(path: Path, description: dict[str, Any]) -> Model:
    runtime = "onnxruntime" if path.suffix.lower() == ".onnx" else "tflite"
    if runtime == "tflite":
        require_extra("tflite", "ai_edge_litert")
    return open_model(str(path), runtime, **description["runtime"])

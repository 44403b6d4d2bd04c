"""Stage 2: the device runs the data set, one job for each chunk.

A few jobs are kept waiting on the Hub, so that uploads, the device and downloads overlap. Memory holds a few
tensors and the disk one chunk, however many items there are.
"""

import hashlib
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import numpy as np
from qai_hub import public_api_pb2 as pb

from edgeref.errors import RefereeError
from edgeref.executors.aihub.adapter import Adapter, check_output_size
from edgeref.executors.aihub.calls import Refusal
from edgeref.executors.aihub.datasets import check_dataset, read_dataset, write_dataset
from edgeref.executors.aihub.failures import HubFault
from edgeref.executors.aihub.ledgers import Ledger, key_of
from edgeref.executors.aihub.session import Order, Session
from edgeref.formats.text import MB
from edgeref.harness.tensors import Array
from edgeref.messages import counted
from edgeref.parallel import for_each_index
from edgeref.workspace import workspace

MAX_CHUNK_ITEMS = 2500
_JOBS_AT_ONCE = 4


@dataclass(frozen=True)
class Inference:
    session: Session
    ledger: Ledger
    template: pb.InferenceJob
    adapter: Adapter

    def run(self, images: Sequence[Path], outputs: Path) -> None:
        size = self._chunk_items()
        chunks = (images[start : start + size] for start in range(0, len(images), size))
        waiting: deque[tuple[Sequence[Path], Order]] = deque()
        done = 0
        with self.session.hooks.progress.task(f"Running on {self.session.target.name}", len(images)) as show:
            while done < len(images):
                while len(waiting) < _JOBS_AT_ONCE and (chunk := next(chunks, None)):
                    waiting.append((chunk, self._started(chunk)))
                chunk, order = waiting.popleft()
                self._collect(chunk, order, outputs)
                show(done := done + len(chunk))

    def _chunk_items(self) -> int:
        """Set by the input alone where possible, so that models with the same input share data sets."""
        limit_bytes = self.session.target.chunk_mb * MB
        count = max(1, min(limit_bytes // self.adapter.input_bytes, MAX_CHUNK_ITEMS))
        while count > 1 and count * self.adapter.output_bytes > 2 * limit_bytes:
            count //= 2
        return count

    def _started(self, chunk: Sequence[Path]) -> Order:
        def tensor_at(index: int) -> Array:
            self.session.hooks.raise_if_cancelled()
            return np.ascontiguousarray(self.adapter.tensor(chunk[index]))

        def describe() -> pb.InferenceJob:
            dataset = pb.Dataset(dataset_id=self._dataset(key, len(chunk), tensor_at))
            job = pb.InferenceJob(dataset=dataset, is_profiling_on=False)
            job.MergeFrom(self.template)
            return job

        key = _content_key(self.adapter.feed.name, len(chunk), tensor_at)
        order = Order("inference", self.ledger, f"inference {key}", describe)
        self.session.start(order)
        return order

    def _dataset(self, key: str, count: int, tensor_at: Callable[[int], Array]) -> str:
        """The id of a data set with these tensors, uploaded only if none will outlast the job."""
        service = self.session.service
        with self.session.shared_ledger("dataset", key) as ledger:
            dataset_id = ledger.get("dataset")
            if dataset_id and _lasts(service.dataset(dataset_id), self.session.wait_limit_s):
                self.session.log(f"Using data set {dataset_id} of {counted(count, 'item')}")
                return dataset_id
            with workspace() as scratch:
                write_dataset(scratch / "inputs.h5", self.adapter.feed.name, count, tensor_at)
                try:
                    dataset_id = service.upload_dataset(scratch / "inputs.h5", f"edgeref {key[:12]}")
                except Refusal as refusal:
                    if refusal.status != HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                        raise
                    raise RefereeError(
                        f"{refusal}\nLower chunk_mb under [hub] in the device's profile."
                    ) from None
            ledger.put("dataset", dataset_id)
        self.session.log(f"Uploaded data set {dataset_id} of {counted(count, 'item')}")
        return dataset_id

    def _collect(self, chunk: Sequence[Path], order: Order, outputs: Path) -> None:
        with workspace() as scratch:
            path = self.session.complete(order, lambda job: self._download(job, len(chunk), scratch))
            for image, arrays in zip(chunk, read_dataset(path, len(chunk)), strict=True):
                self.session.hooks.raise_if_cancelled()
                self.adapter.write(outputs, image.name, arrays)

    def _download(self, job: pb.Job, count: int, scratch: Path) -> Path:
        service = self.session.service
        dataset_id = service.result(job.inference_job.inference_job_id).output_dataset_id
        if not dataset_id or not _lasts(service.dataset(dataset_id), 0):
            raise HubFault("its outputs are missing or have expired.")
        item_bytes = self.adapter.output_bytes or self.adapter.input_bytes
        path = service.download_dataset(dataset_id, scratch / "outputs.h5", count * item_bytes)
        check_output_size(check_dataset(path, count))
        return path


def _content_key(input_name: str, count: int, tensor_at: Callable[[int], Array]) -> str:
    """Of the tensors themselves, so that no change of an image or of its preparation can go unnoticed."""
    digests = [""] * count

    def add(index: int) -> None:
        tensor = tensor_at(index)
        digests[index] = f"{tensor.dtype}{tensor.shape}{hashlib.sha256(tensor.data).hexdigest()}"

    for_each_index(count, add)
    return key_of(input_name, digests)


def _lasts(dataset: pb.Dataset | None, seconds: float) -> bool:
    if dataset is None:
        return False
    expires = dataset.HasField("expiration_time") and not dataset.permanent
    return not expires or dataset.expiration_time.seconds > time.time() + seconds

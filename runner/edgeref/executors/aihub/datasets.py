"""The Hub's data sets: HDF5 files with one array at data/TENSOR/batch_ITEM. Items pass one at a time."""

import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import h5py
import numpy as np

from edgeref.executors.aihub.failures import HubFault
from edgeref.harness.tensors import Array
from edgeref.parallel import for_each_index

_INDEX_CACHE_BYTES = 64 << 10


def write_dataset(path: Path, name: str, count: int, tensor_at: Callable[[int], Array]) -> None:
    with _opened(path, "w") as file:
        group = file.create_group("data/0")
        group.attrs.update(name=name, order=0, batch_count=count)

        def add(index: int) -> None:
            tensor = np.ascontiguousarray(tensor_at(index))
            # h5py holds one lock while it compresses, so the threads do that beforehand.
            packed = zlib.compress(tensor.data, 1)
            array = group.create_dataset(
                f"batch_{index}", tensor.shape, tensor.dtype, chunks=tensor.shape, compression="gzip"
            )
            array.id.write_direct_chunk((0,) * tensor.ndim, packed)

        for_each_index(count, add)


def check_dataset(path: Path, count: int) -> int:
    """The most bytes that one item's arrays take, from a file that has `count` items."""
    try:
        with _opened(path, "r") as file:
            groups = list(file["data"].values())
            found = {int(group.attrs["batch_count"]) for group in groups}
            if found != {count}:
                raise HubFault(f"it returned outputs for {min(found, default=0):,} of {count:,} items.")
            return max(int(sum(group[f"batch_{index}"].nbytes for group in groups)) for index in range(count))
    except (OSError, KeyError):
        raise HubFault("its file of outputs is damaged.") from None


def read_dataset(path: Path, count: int) -> Iterator[dict[str, Array]]:
    """Each item's arrays by name, in the file's order."""
    with _opened(path, "r") as file:
        numbered = sorted(file["data"].items(), key=lambda item: int(item[1].attrs.get("order", item[0])))
        groups = {str(group.attrs["name"]): group for _, group in numbered}
        for index in range(count):
            yield {name: np.asarray(group[f"batch_{index}"]) for name, group in groups.items()}


def _opened(path: Path, mode: str) -> h5py.File:
    """HDF5 would keep the index of every array that it has passed, so memory would grow with the chunk."""
    file = h5py.File(path, mode)
    cache = file.id.get_mdc_config()
    cache.set_initial_size = True
    cache.initial_size = cache.min_size = cache.max_size = _INDEX_CACHE_BYTES
    file.id.set_mdc_config(cache)
    return file

"""The few calls into the CUDA runtime that TensorRT needs. ctypes spares the images pycuda."""

import ctypes
from typing import Any

from .faults import InferenceFailed, OutOfMemory, Unavailable
from .tensors import Array

_LIBRARIES = ("libcudart.so", "libcudart.so.12", "libcudart.so.10.2", "/usr/local/cuda/lib64/libcudart.so")
_HOST_TO_DEVICE, _DEVICE_TO_HOST = 1, 2
_NO_MEMORY = 2
_REMEDY = "Run `edgeref doctor` on the board: it checks the NVIDIA runtime and the device groups."


class Cuda:
    """Device memory is never freed: the process ends with the run."""

    def __init__(self) -> None:
        self._library = _load_library()
        self._library.cudaGetErrorString.restype = ctypes.c_char_p
        count = ctypes.c_int()
        status = self._library.cudaGetDeviceCount(ctypes.byref(count))
        if status or not count.value:
            raise Unavailable(f"CUDA finds no GPU in the sandbox ({self._explain(status)}). {_REMEDY}")

    def allocate(self, size_bytes: int) -> int:
        pointer = ctypes.c_void_p()
        self._check(self._library.cudaMalloc(ctypes.byref(pointer), ctypes.c_size_t(max(size_bytes, 1))))
        return pointer.value or 0

    def upload(self, pointer: int, values: Array) -> None:
        self._copy(pointer, values.ctypes.data, values.nbytes, _HOST_TO_DEVICE)

    def download(self, pointer: int, values: Array) -> None:
        self._copy(values.ctypes.data, pointer, values.nbytes, _DEVICE_TO_HOST)

    def synchronise(self) -> None:
        self._check(self._library.cudaDeviceSynchronize())

    def _copy(self, target: int, source: int, size_bytes: int, direction: int) -> None:
        pointers = ctypes.c_void_p(target), ctypes.c_void_p(source)
        self._check(self._library.cudaMemcpy(*pointers, ctypes.c_size_t(size_bytes), direction))

    def _check(self, status: int) -> None:
        if status == _NO_MEMORY:
            raise OutOfMemory("The GPU has too little memory for the model. Use a smaller model or batch.")
        if status:
            raise InferenceFailed(
                f"CUDA failed while it ran the model ({self._explain(status)}). Build the engine again."
            )

    def _explain(self, status: int) -> str:
        return f"error {status}: {self._library.cudaGetErrorString(status).decode()}"


def _load_library() -> Any:
    for name in _LIBRARIES:
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    raise Unavailable(f"The sandbox has no libcudart.so. {_REMEDY}")

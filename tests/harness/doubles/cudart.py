"""A double of libcudart. Work is queued until a synchronisation, so that a timer without one misses it."""

import ctypes
import os

import numpy as np

_SUCCESS, _NO_MEMORY, _NO_DEVICE = 0, 2, 100
memory = {}
queued = []


class _ErrorString:
    restype = ctypes.c_int

    def __call__(self, status):
        assert self.restype is ctypes.c_char_p
        return {_NO_DEVICE: b"no CUDA-capable device is detected"}[status]


class Library:
    """Pointers and sizes must come as ctypes values: a plain int would be cut to 32 bits."""

    cudaGetErrorString = _ErrorString()

    def cudaGetDeviceCount(self, count):
        if os.environ.get("DOUBLE_FAULT") == "no-gpu":
            return _NO_DEVICE
        count._obj.value = 1
        return _SUCCESS

    def cudaMalloc(self, pointer, size):
        if os.environ.get("DOUBLE_FAULT") == "no-memory":
            return _NO_MEMORY
        pointer._obj.value = (len(memory) + 1) << 40
        memory[pointer._obj.value] = np.full(size.value, 0xFF, np.uint8)
        return _SUCCESS

    def cudaMemcpy(self, target, source, size, direction):
        self.cudaDeviceSynchronize()
        to_device = {1: True, 2: False}[direction]
        buffer = memory[(target if to_device else source).value]
        assert size.value == buffer.nbytes
        ends = (buffer.ctypes.data, source) if to_device else (target, buffer.ctypes.data)
        ctypes.memmove(*ends, size.value)
        return _SUCCESS

    def cudaDeviceSynchronize(self):
        while queued:
            queued.pop(0)()
        return _SUCCESS


def install():
    load = ctypes.CDLL
    ctypes.CDLL = lambda name, *rest, **more: (
        Library() if "libcudart" in str(name) else load(name, *rest, **more)
    )

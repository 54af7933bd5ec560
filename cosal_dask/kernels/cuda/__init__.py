"""CUDA kernels through CuPy. `Backend` documents what each computes; `common.cuh`, how it runs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from cosal_dask.kernels.backend import Array, Backend
from cosal_dask.kernels.cuda.program import OPTIONS, THREADS, by_value, source
from cosal_dask.kernels.devices import DeviceLostError

LARGEST_BATCH = 8 << 30  # more images than this holds do not fill a GPU any better
CUDA_ERRORS = (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)
OUT_OF_MEMORY = 2  # the same status in the runtime and in the driver


class CudaBackend(Backend):
    device = "cuda"
    xp = cupy

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._kernel = cache(cupy.RawModule(code=source(), options=OPTIONS).get_function)
        with self.guard():
            free, _ = cupy.cuda.runtime.memGetInfo()
        # The rest is for slabs, the pool's fragments and a backbone.
        self.batch_bytes = min(int(free) // 3, LARGEST_BATCH)

    def launch(self, kernel: str, *arguments: Array | int | float) -> None:
        items: Array = arguments[0]
        if len(items):
            values = tuple(by_value(a, lambda array: array.data.ptr) for a in arguments)
            self._kernel(kernel)((len(items),), (THREADS,), values)

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.asarray(cupy.asnumpy(array))

    def shrink(self) -> None:
        super().shrink()
        cupy.get_default_memory_pool().free_all_blocks()

    @contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except CUDA_ERRORS as error:
            if getattr(error, "status", None) == OUT_OF_MEMORY:
                raise MemoryError(str(error)) from error
            raise DeviceLostError(str(error)) from error

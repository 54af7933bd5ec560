"""Numba kernels. `Backend` documents what each computes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosal_dask.kernels.backend import Array, Backend
from cosal_dask.kernels.cpu import algebra, clustering, cut, distances, graphs, pixels, scores  # noqa: F401
from cosal_dask.kernels.cpu.jit import KERNELS


class CpuBackend(Backend):
    device = "cpu"
    xp = np
    batch_bytes = 24 << 20  # stays in the last-level cache

    def launch(self, kernel: str, *arguments: Array | int | float) -> None:
        KERNELS[kernel](*(np.float32(a) if isinstance(a, float) else a for a in arguments))

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

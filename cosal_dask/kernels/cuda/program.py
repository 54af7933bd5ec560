"""The CUDA source and how arguments reach it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cosal_dask.kernels.backend import Array
from cosal_dask.kernels.tables import CUT_UNIT, GABOR_RADIUS

THREADS = 256
OPTIONS = ("--std=c++17",)

# `Tensor` of common.cuh.
TENSOR = np.dtype([("data", np.uint64), ("shape", np.int32, 4)], align=True)


def source() -> str:
    folder = Path(__file__).parent
    constants = f"constexpr int {THREADS=}, {GABOR_RADIUS=}, {CUT_UNIT=};\n"
    files = [folder / "common.cuh", *sorted(folder.glob("*.cu"))]
    return constants + "\n".join(file.read_text() for file in files)


def by_value(argument: Array | int | float, address: Callable[[Array], int]) -> Any:
    """An argument as the kernel declares it: `int`, `float` or `Tensor`."""
    if isinstance(argument, int):
        return np.int32(argument)
    if isinstance(argument, float):
        return np.float32(argument)
    shape = (*argument.shape, 1, 1, 1)[:4]
    return np.array([(address(argument), shape)], TENSOR)

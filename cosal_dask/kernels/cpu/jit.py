"""How CPU kernels are compiled, and the scalar helpers they share."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

KERNELS: dict[str, Callable[..., None]] = {}

# Serial, because Dask supplies the parallelism and Numba's thread pool is not thread-safe.
_OPTIONS = {"nogil": True, "fastmath": True, "error_model": "numpy"}

f32 = np.float32
ZERO, HALF, ONE = f32(0), f32(0.5), f32(1)
FAR = f32(1e30)


def kernel(function: Function) -> Function:
    KERNELS[function.__name__] = numba.njit(cache=True, **_OPTIONS)(function)
    return cast(Function, KERNELS[function.__name__])


def helper(function: Function) -> Function:
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))


@helper
def falling_exp(x: Any) -> Any:
    """exp(-x) to five digits, floored near 1e-26. Unlike `math.exp`, LLVM vectorises it."""
    power = min(x, f32(60)) * f32(-1.442695041)
    whole = np.floor(power)
    part = power - whole
    series = f32(0.0520114606) + part * f32(0.0135341679)
    series = f32(0.6930038345) + part * (f32(0.2414427569) + part * series)
    scale = np.int32((np.int32(whole) + 127) << 23).view(np.float32)
    return (f32(1.0000025934) + part * series) * scale

"""How CPU kernels are compiled, and the scalar helpers they share."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from cosal_dask.host import caches

Function = TypeVar("Function", bound=Callable[..., Any])

KERNELS: dict[str, Callable[..., None]] = {}

# Kernels copy in loops: assigning an array to a slice adds two seconds of compiling.
# Serial, because Dask supplies the parallelism and Numba's thread pool is not thread-safe.
_OPTIONS = {"nogil": True, "fastmath": True, "error_model": "numpy", "no_cfunc_wrapper": True}

BLOCK = 512  # points worked on at a time, so that they stay in the first-level cache

f32, i32 = np.float32, np.int32
ZERO, HALF, ONE = f32(0), f32(0.5), f32(1)
FAR = f32(1e30)
LOG2_E = f32(np.log2(np.e))


def kernel(function: Function) -> Function:
    compiled = numba.njit(cache=True, **_OPTIONS)
    try:
        KERNELS[function.__name__] = compiled(function)
    except RuntimeError:  # Numba can write neither beside the package nor in the home folder
        numba.config.CACHE_DIR = str(caches.writable_folder() / "numba")
        KERNELS[function.__name__] = compiled(function)
    return cast(Function, KERNELS[function.__name__])


def helper(function: Function) -> Function:
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))


@helper
def exp2(power: Any) -> Any:
    """2 ** power to four digits, floored at 2 ** -90. Unlike `math.exp2`, LLVM vectorises it."""
    power = max(power, f32(-90))
    whole = np.floor(power)
    part = power - whole
    series = ONE + part * (f32(0.695116786) + part * (f32(0.227644991) + part * f32(0.077067042)))
    return np.int32(f32(series).view(np.int32) + (np.int32(whole) << 23)).view(np.float32)

"""Arrays that behave as CuPy's do: they never turn into NumPy arrays, or mix with them, unasked.

They also refuse what would cost a GPU its speed (reading a value on the host) or its
repeatability (a float reduction whose order depends on the batch).
"""

import numpy as np
import pytest
from numpy.lib.mixins import NDArrayOperatorsMixin

from cosal_dask.kernels.cpu import CpuBackend

UNORDERED = {"sum", "mean", "std", "var", "cumsum", "prod", "matmul", "dot", "einsum"}


def unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, list | tuple):
        return type(value)(map(unwrap, value))
    return value.wrapped if isinstance(value, DeviceArray) else value


def wrap(value):
    if isinstance(value, list | tuple):
        return type(value)(map(wrap, value))
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def on_device(function, name):
    def call(*args, **kwargs):
        result = function(*unwrap(args), **{key: unwrap(value) for key, value in kwargs.items()})
        if name in UNORDERED and result.dtype.kind == "f":
            raise TypeError(f"{name} of floats: use backend.total or backend.dot")
        return wrap(result)

    return call


class DeviceArray(NDArrayOperatorsMixin):
    def __init__(self, wrapped):
        self.wrapped = wrapped

    def __array__(self, *args, **kwargs):
        raise TypeError("implicit conversion to NumPy")

    __bool__ = __int__ = __float__ = __index__ = __array__

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return on_device(getattr(ufunc, method), ufunc.__name__)(*inputs, **kwargs)

    def __getattr__(self, name):
        if name.startswith("__") or name in ("item", "tolist", "tobytes"):
            raise AttributeError(name)
        getattr(pytest.importorskip("cupy").ndarray, name)
        value = getattr(self.wrapped, name)
        return on_device(value, name) if callable(value) else wrap(value)

    def __len__(self):
        return len(self.wrapped)

    def __getitem__(self, index):
        return wrap(self.wrapped[unwrap(index)])

    def __setitem__(self, index, value):
        self.wrapped[unwrap(index)] = unwrap(value)


class Namespace:
    """The functions that NumPy and CuPy both have."""

    def asarray(self, array, dtype=None):
        return wrap(
            np.asarray(unwrap(array), dtype)
            if isinstance(array, DeviceArray)
            else np.array(array, dtype)
        )

    def __getattr__(self, name):
        getattr(pytest.importorskip("cupy"), name)
        return on_device(getattr(np, name), name)


class StrictBackend(CpuBackend):
    xp = Namespace()

    def __init__(self):
        self.launches = 0

    def launch(self, kernel, *arguments):
        self.launches += 1
        super().launch(kernel, *unwrap(arguments))

    def to_host(self, array):
        return unwrap(array)

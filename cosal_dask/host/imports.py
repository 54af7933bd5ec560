"""Sparing our own processes the slow imports that libraries make for features that we never use."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module


@contextmanager
def hiding(module: str) -> Iterator[None]:
    """Imports of it fail meanwhile, as if it were not installed. Never do this to a caller."""
    if module in sys.modules:
        yield
        return
    sys.modules[module] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[module]


def import_zarr() -> None:
    with hiding("cupy"):  # a second, for Zarr's GPU buffers
        import_module("zarr")


def start_kernels() -> None:
    """Numba sets itself up at its first call."""
    with hiding("scipy.linalg"):
        backend = import_module("cosal_dask.kernels").load_backend("cpu")
        backend.total(backend.xp.ones((1, 1), "float32"))

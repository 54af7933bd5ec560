"""The few hot primitives, for CPU and CUDA; the one place that picks a device."""

from cosal_dask.kernels.backend import Array, Backend, Device
from cosal_dask.kernels.devices import (
    DeviceLostError,
    DeviceName,
    choose_device,
    gpu_count,
    load_backend,
)

__all__ = [
    "Array",
    "Backend",
    "Device",
    "DeviceLostError",
    "DeviceName",
    "choose_device",
    "gpu_count",
    "load_backend",
]

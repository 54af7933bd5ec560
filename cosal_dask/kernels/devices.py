"""Which device to compute on."""

import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from cosal_dask.errors import CosalError, UsageError
from cosal_dask.host.threads import cores
from cosal_dask.kernels.backend import Backend, Device

DeviceName = Literal["auto", "cpu", "cuda"]

# Estimates for "auto", in images of `fused` a second. Those for a GPU have not been measured.
CORE_RATE, DECODING_RATE, GPU_RATE = 150, 500, 3000
START_SECONDS, COMPILE_SECONDS = 4, 15  # of CUDA; the second only if CuPy's cache is empty


class DeviceLostError(Exception):
    """The CUDA context is unusable. Only a new process can use the GPU again."""


@cache
def probe_gpus() -> tuple[int, str]:
    """The number of usable GPUs and, if there are none, why not."""
    if find_spec("cupy") is None:
        return 0, "CuPy is not installed (it comes with the cuda12 and cuda13 extras)"
    try:
        from cupy.cuda import runtime

        return runtime.getDeviceCount(), "the driver lists none"
    except (ImportError, OSError, RuntimeError) as error:
        return 0, str(error).strip().splitlines()[0]


def gpu_count() -> int:
    return probe_gpus()[0]


def gpu_names() -> list[str]:
    from cupy.cuda import runtime

    gpus = map(runtime.getDeviceProperties, range(gpu_count()))
    return [f"{gpu['name'].decode()}, {gpu['totalGlobalMem'] / 2**30:.0f} GiB" for gpu in gpus]


def kernel_cache() -> Path:
    """Where CuPy keeps what it has compiled."""
    return Path(os.environ.get("CUPY_CACHE_DIR", "~/.cupy/kernel_cache")).expanduser()


def gpus_are_quicker(images: int, cost: float) -> bool:
    """For images that each cost a core as much as `cost` of `fused`. Cores also feed the GPUs."""
    on_cpu = images * cost / (CORE_RATE * cores())
    start = START_SECONDS + COMPILE_SECONDS * (not any(kernel_cache().glob("*")))
    # A small job is spared even the second that counting them takes.
    return start < on_cpu and images < (on_cpu - start) * min(
        GPU_RATE * gpu_count(), DECODING_RATE * cores()
    )


def choose_device(name: DeviceName, images: int | None = None, cost: float = 1) -> Device:
    """Resolve "auto" for a job of about `images` images, or check that a named device exists."""
    if name not in ("auto", "cpu", "cuda"):
        raise UsageError(f"unknown device {name!r}: choose auto, cpu or cuda")
    if name == "cpu" or (
        name == "auto" and images is not None and not gpus_are_quicker(images, cost)
    ):
        return "cpu"
    count, why_not = probe_gpus()
    if name == "cuda" and not count:
        raise CosalError(f"device cuda needs an NVIDIA GPU, and none is usable: {why_not}")
    return "cuda" if count else "cpu"


@cache
def load_backend(device: Device) -> Backend:
    if choose_device(device) == "cuda":
        from cosal_dask.kernels.cuda import CudaBackend

        return CudaBackend()
    from cosal_dask.kernels.cpu import CpuBackend

    return CpuBackend()

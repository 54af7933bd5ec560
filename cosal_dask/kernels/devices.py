"""Which device to compute on."""

from functools import cache
from importlib.util import find_spec
from typing import Literal

from cosal_dask.errors import CosalError, UsageError
from cosal_dask.kernels.backend import Backend, Device

DeviceName = Literal["auto", "cpu", "cuda"]

# Below this many images, the CPU is done before CUDA workers have started.
FEWEST_IMAGES_FOR_GPU = 1000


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


def choose_device(name: DeviceName, images: int | None = None) -> Device:
    """Resolve "auto" for a job of about `images` images, or check that a named device exists."""
    if name not in ("auto", "cpu", "cuda"):
        raise UsageError(f"unknown device {name!r}: choose auto, cpu or cuda")
    if name == "cpu" or (name == "auto" and images is not None and images < FEWEST_IMAGES_FOR_GPU):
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

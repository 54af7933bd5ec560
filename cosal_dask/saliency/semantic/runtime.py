"""Choosing what runs the networks, and feeding them a few images at a time."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from importlib.util import find_spec

from cosal_dask.errors import CosalError
from cosal_dask.kernels import Array, Backend, Device
from cosal_dask.saliency.registry import MethodSettings
from cosal_dask.saliency.semantic.architecture import EXPORTED, NetworkName
from cosal_dask.saliency.semantic.model import Model, open_model

Network = Callable[..., Sequence[Array]]

GPU_PIXELS = 128 * 224**2  # in one pass of a network
QUERY_THREADS = 4  # one image has too little work for more


def needs_torch(model: Model, device: Device) -> bool:
    return device == "cuda" or model.architecture not in EXPORTED


def weights_digest(settings: MethodSettings, device: Device) -> str:
    model = open_model(settings.model)
    check_runtime(model, device)
    return model.digest


def check_runtime(model: Model, device: Device) -> None:
    if not needs_torch(model, device):
        return
    if find_spec("torch") is None:
        use = "on a GPU" if device == "cuda" else "for a model of this shape"
        raise CosalError(f"method semantic needs PyTorch {use}: pip install 'cosal-dask[semantic]'")
    if device == "cuda" and not (torch := import_module("torch")).cuda.is_available():
        raise CosalError(
            f"PyTorch {torch.__version__} cannot use this GPU: "
            "install a CUDA build of it, or choose device cpu"
        )


class Runtime:
    def __init__(
        self, model: Model, backend: Backend, side: int, threads: int = 1, is_query: bool = False
    ) -> None:
        check_runtime(model, backend.device)
        self._xp = backend.xp
        # On a CPU each image goes alone: eight bits are scaled to all that they are given.
        self.slab = max(GPU_PIXELS // side**2, 1) if backend.device == "cuda" else 1
        self._threads = 1 if backend.device == "cuda" else threads
        self.load: Callable[[NetworkName], Network]
        if needs_torch(model, backend.device):
            from cosal_dask.saliency.semantic import torch_runtime

            self.load = partial(torch_runtime.load_network, model, backend=backend)
        else:
            from cosal_dask.saliency.semantic import onnx_runtime

            team = min(threads, QUERY_THREADS) if is_query else 1
            self.load = partial(onnx_runtime.load_network, model, side=side, threads=team)

    def in_slabs(self, function: Network, *inputs: Array) -> list[Array]:
        """`function(*inputs)`, a few images at a time, and fewer if memory runs out."""
        while True:
            try:
                return self._in_slabs(function, inputs)
            except MemoryError:
                if self.slab == 1:
                    raise
                self.slab //= 2

    def _in_slabs(self, function: Network, inputs: Sequence[Array]) -> list[Array]:
        count, results = len(inputs[0]), list[Array]()
        slabs = [slice(start, start + self.slab) for start in range(0, count, self.slab)]
        with ThreadPoolExecutor(self._threads) as pool:
            each = pool.map if min(self._threads, len(slabs)) > 1 else map
            found = each(lambda rows: function(*(array[rows] for array in inputs)), slabs)
            for rows, parts in zip(slabs, found, strict=True):
                results = results or [self._xp.empty((count, *p.shape[1:]), p.dtype) for p in parts]
                for result, part in zip(results, parts, strict=True):
                    result[rows] = part
        return results

"""PyTorch beside NumPy or CuPy: precision, memory and failures."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from cosal_dask.errors import CosalError
from cosal_dask.kernels import Device, DeviceLostError

# Images in one pass of a network. On a CPU, more only overflow the caches.
SLAB = {"cpu": 4, "cuda": 128}


class Runtime:
    def __init__(self, device: Device) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise CosalError(
                f"PyTorch {torch.__version__} cannot use this GPU: "
                "install a CUDA build of it, or choose device cpu"
            )
        self.device = torch.device(device)
        self.slab = SLAB[device]
        # Without instructions of its own, bfloat16 is several times slower than float32.
        on_cpu = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
        self.precision = torch.float16 if device == "cuda" else on_cpu

    def in_slabs(self, function: Callable[..., Sequence[Tensor]], *inputs: Tensor) -> list[Tensor]:
        """`function(*inputs)`, a few images at a time, and fewer if memory runs out."""
        count, done = len(inputs[0]), 0
        results: list[Tensor] = []
        while done < count:
            rows = slice(done, done + self.slab)
            try:
                parts = function(*(tensor[rows] for tensor in inputs))
            except torch.OutOfMemoryError:
                if self.slab == 1:
                    raise
                self.slab //= 2
                continue
            results = results or [part.new_empty(count, *part.shape[1:]) for part in parts]
            for result, part in zip(results, parts, strict=True):
                result[rows] = part
            done = rows.stop
        return results

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Inference whose failures are the same errors as the other methods'."""
        try:
            with torch.inference_mode():
                yield
        except torch.OutOfMemoryError as error:
            torch.cuda.empty_cache()  # CuPy cannot take memory that PyTorch's pool holds
            raise MemoryError(str(error)) from error
        except RuntimeError as error:
            if "CUDA error" in str(error):
                raise DeviceLostError(str(error)) from error
            raise

"""The networks through PyTorch: on a GPU, or for a backbone whose graph does not ship."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch.utils.dlpack import from_dlpack

from cosal_dask.kernels import Array, Backend, DeviceLostError
from cosal_dask.saliency.semantic import networks
from cosal_dask.saliency.semantic.architecture import NetworkName
from cosal_dask.saliency.semantic.model import Model


def load_module(model: Model, network: NetworkName) -> torch.nn.Module:
    module = networks.build(network, model.architecture)
    weights = model.weights_of(network)
    module.load_state_dict({name: torch.as_tensor(values) for name, values in weights.items()})
    return module.requires_grad_(False).eval()


def load_network(
    model: Model, network: NetworkName, backend: Backend
) -> Callable[..., list[Array]]:
    """A function of the backend's arrays, which cross to and from PyTorch by DLPack, uncopied."""
    module = load_module(model, network)
    if backend.device == "cuda":
        module.to("cuda", torch.float16)

    def run(*arrays: Array) -> list[Array]:
        with guard():
            found = module(*map(from_dlpack, arrays))
        tensors = found if isinstance(found, tuple) else (found,)
        return [backend.xp.from_dlpack(tensor) for tensor in tensors]

    return run


@contextmanager
def guard() -> Iterator[None]:
    """Inference whose failures are the same errors as the other methods'."""
    try:
        with torch.inference_mode():
            yield
    except torch.OutOfMemoryError as error:
        torch.cuda.empty_cache()  # CuPy cannot take memory that PyTorch's pool holds
        raise MemoryError(str(error)) from error
    except torch.AcceleratorError as error:
        raise DeviceLostError(str(error)) from error

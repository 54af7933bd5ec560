"""All of the GPU path that can be checked without one."""

import copy

import numpy as np
import pytest

from cosal_dask import CosalError
from cosal_dask.analysis import Analyser
from cosal_dask.kernels import DeviceLostError, gpu_count
from cosal_dask.saliency.batch import Batch
from cosal_dask.settings import Settings

torch = pytest.importorskip("torch")


def moved(method, device, precision):
    method = copy.deepcopy(method)
    method.runtime.precision, method.runtime.slab = precision, 128
    for network in (method.head, method.backbone, method.refiner):
        network.to(device)
    for network in (method.backbone.model, method.refiner):
        network.to(precision)
    return method


def batch_of(analyser, images, sizes):
    return Batch(analyser.backend, images, np.array(sizes), np.array(sizes))


def test_no_value_is_read_on_the_host_and_calls_do_not_grow_with_the_batch(analyser):
    """Tensors on PyTorch's meta device have no values, and refuse to mix with the host's."""
    method, calls = moved(analyser._method, "meta", torch.float16), []

    class Counting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls[-1] += 1
            return function(*args, **kwargs or {})

    for sizes in ([2, 3], [1, 40, 2, 7, 30]):
        images = torch.empty(sum(sizes), 224, 224, 3, dtype=torch.uint8, device="meta")
        calls.append(0)
        with Counting(), torch.no_grad():
            _, maps, presence, _ = method.find(images, batch_of(analyser, images, sizes))
        assert maps.shape == images.shape[:3] and maps.dtype == presence.dtype == torch.float32
    assert calls[0] == calls[1]


def test_bfloat16_agrees_with_float32(analyser, scenes):
    """On half-size pictures, since most processors have to emulate it."""
    batch = batch_of(analyser, scenes["espresso"][0][[0, 2], ::2, ::2].copy(), [2])
    exact, reduced = (
        moved(analyser._method, "cpu", precision)(batch)
        for precision in (torch.float32, torch.bfloat16)
    )
    assert (exact.maps > 0.5).any() and np.abs(exact.maps - reduced.maps).mean() < 0.01
    np.testing.assert_allclose(exact.presence, reduced.presence, atol=0.05)


def test_results_are_shared_not_copied(analyser, scenes):
    found = analyser._method(batch_of(analyser, scenes["dahlia"][0][:1], [1]))
    assert not any(a.flags.owndata for a in (found.maps, found.patches, *found.embeddings.values()))
    before = found.embeddings["object_token"].copy()
    redrawn = found.redraw(np.array([0]), -found.objectness)
    assert ((redrawn > 0.5) != (found.maps > 0.5)).mean() > 0.9
    assert (before @ found.embeddings["object_token"].T).item() < 0.9


def test_running_out_of_memory_halves_the_slab():
    from cosal_dask.saliency.semantic.runtime import Runtime

    def doubled(rows):
        if len(rows) > limit:
            raise torch.OutOfMemoryError
        return [2 * rows]

    runtime, limit = Runtime("cpu"), 1
    assert runtime.in_slabs(doubled, torch.arange(7))[0].tolist() == list(range(0, 14, 2))
    limit = 0
    with pytest.raises(MemoryError), runtime.guard():
        runtime.in_slabs(doubled, torch.arange(7))
    with pytest.raises(DeviceLostError), runtime.guard():
        raise RuntimeError("CUDA error: an illegal memory access was encountered")


def test_a_build_without_cuda_is_named(monkeypatch):
    from cosal_dask.saliency.semantic import Semantic

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(CosalError, match="install a CUDA build"):
        Semantic(Settings(method="semantic"), "cuda")


@pytest.mark.skipif(not gpu_count(), reason="there is no GPU")
def test_a_gpu_agrees_with_the_cpu(analyser, scenes):
    groups = [images[:3] for images, _ in scenes.values()]
    on_gpu = Analyser(analyser.settings, "cuda").analyse(groups)
    for found, expected in zip(on_gpu, analyser.analyse(groups), strict=True):
        assert np.abs(found["maps"] / 255 - expected["maps"] / 255).mean() < 0.01
        np.testing.assert_allclose(found["presence"], expected["presence"], atol=0.05)

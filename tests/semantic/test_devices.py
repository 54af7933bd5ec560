"""The runtimes against each other, and all of the GPU path that can be checked without one."""

import numpy as np
import pytest
import torch

from cosal_dask import CosalError
from cosal_dask.analysis import analyser as analysis
from cosal_dask.analysis.analyser import Analyser, device_for
from cosal_dask.kernels import DeviceLostError, gpu_count, load_backend
from cosal_dask.saliency.batch import Batch
from cosal_dask.saliency.registry import DEFAULT_MODEL
from cosal_dask.saliency.semantic import runtime, torch_runtime
from cosal_dask.saliency.semantic.method import Semantic
from cosal_dask.saliency.semantic.model import open_model
from cosal_dask.settings import Settings
from tests.kernels import strict


def batch_of(backend, images, sizes):
    return Batch(backend, backend.to_device(images), np.array(sizes), np.array(sizes))


def assert_agree(found, expected):
    """The tolerance across precisions that the manual states."""
    assert np.abs(found["maps"] / 255 - expected["maps"] / 255).mean() < 0.01
    np.testing.assert_allclose(found["presence"], expected["presence"], atol=0.05)
    assert (found["token"] * expected["token"]).sum(1).mean() > 0.97


@pytest.fixture(scope="module")
def exact():
    """The same networks in float32, on PyTorch."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runtime, "EXPORTED", {})
        return Analyser(Settings())


def test_eight_bits_agree_with_float32(analyser, exact, scenes):
    """This also fails if a network was changed and its graph not exported again."""
    groups = [images[[0, 2, 3]] for images, _ in scenes.values()]
    for found, expected in zip(analyser.analyse(groups), exact.analyse(groups), strict=True):
        assert expected["masks"].any()
        assert_agree(found, expected)


@pytest.mark.parametrize("name", ["fitted-head", "attention-head", "decoder", "refiner"])
def test_the_small_graphs_are_their_networks(analyser, exact, scenes, name):
    image = scenes["badge"][0][:1]
    inputs = exact.method.backbone(image)[2:]
    if name == "refiner":
        inputs = image, *np.random.default_rng(0).normal(size=(2, 1, 224, 224)).astype(np.float32)
    if name == "decoder":
        random = np.random.default_rng(0)
        inputs = [random.normal(0, 0.1, (1, 16, 16, n)).astype(np.float32) for n in (96, 5, 128)]
    found, expected = (a.method.runtime.load(name)(*inputs) for a in (analyser, exact))
    for pair in zip(found, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=2e-3)


def test_half_precision_on_many_images_agrees_with_float32_on_each(exact, scenes):
    """As on a GPU, but on half-size pictures, since most processors have to emulate it."""
    images = torch.from_numpy(scenes["espresso"][0][[0, 2], ::2, ::2].copy())
    backbone = torch_runtime.load_module(open_model(DEFAULT_MODEL), "backbone").half()
    together = backbone(images)
    for row, image in enumerate(images.numpy()):
        token, patches, *_ = exact.method.backbone(image[None])
        assert token[0] @ together.token[row].numpy() > 0.99
        assert (patches[0] * together.patches[row].numpy()).sum(1).mean() > 0.98


def test_the_networks_read_no_value_on_the_host_and_calls_do_not_grow_with_the_batch():
    """Tensors on PyTorch's meta device have no values, and refuse to mix with the host's."""
    model, calls = open_model(DEFAULT_MODEL), []
    backbone, head, decoder, refiner = (
        torch_runtime.load_module(model, name).to("meta", torch.float16)
        for name in ("backbone", "fitted-head", "decoder", "refiner")
    )

    class Counting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls[-1] += 1
            return function(*args, **kwargs or {})

    for count in (5, 80):
        images = torch.empty(count, 224, 224, 3, dtype=torch.uint8, device="meta")
        planes = torch.empty(count, 224, 224, device="meta")
        calls.append(0)
        with Counting(), torch.no_grad():
            tokens = backbone(images)
            objectness, state = head(*tokens[2:])
            coarse = decoder(state, state[..., :5].float(), state.float())
            found = tokens.patches, objectness, refiner(images, planes, planes), coarse
        assert found[2].shape == images.shape[:3]
        assert {tensor.dtype for tensor in found} == {torch.float32}
    assert calls[0] == calls[1]


def test_the_layers_between_the_networks_run_on_arrays_like_cupys(analyser, scenes, monkeypatch):
    def load(name):
        network = analyser.method.runtime.load(name)

        def each_alone(*arrays):
            rows = zip(*(array[:, None] for array in strict.unwrap(arrays)), strict=True)
            parts = zip(*(network(*row) for row in rows), strict=True)
            return strict.wrap([np.concatenate(part) for part in parts])

        return each_alone

    monkeypatch.setattr(strict, "UNORDERED", set())  # this method promises a tolerance, not bytes
    backend, images = strict.StrictBackend(), scenes["espresso"][0][:4]
    method, launches = Semantic(Settings(), backend), []
    networks = map(load, ("backbone", "fitted-head", "decoder", "refiner"))
    method.backbone, method.head, method.decoder, method.refiner = networks
    method.runtime.slab = 128
    for sizes in ([1], [3, 1]):
        backend.launches = 0
        found = method(batch_of(backend, images[: sum(sizes)], sizes))
        launches.append(backend.launches)
    expected = analyser.method(batch_of(analyser.backend, images, [3, 1]))
    assert backend.to_host(found.maps).dtype == backend.to_host(found.presence).dtype == np.float32
    assert np.abs(backend.to_host(found.maps) - expected.maps).mean() < 1e-4
    assert launches[0] == launches[1]


def test_results_are_shared_not_copied(exact, scenes):
    assert not any(a.flags.owndata for a in exact.method.backbone(scenes["dahlia"][0][:1]))


def test_a_map_can_be_drawn_again_for_another_object(analyser, scenes):
    found = analyser.method(batch_of(analyser.backend, scenes["dahlia"][0][:1], [1]))
    before = found.embeddings["object_token"].copy()
    redrawn = found.redraw(np.array([0]), np.float32(found.objectness < 0))
    assert redrawn[found.maps > 0.5].mean() < 0.2
    assert (before @ found.embeddings["object_token"].T).item() < 0.9


@pytest.mark.parametrize("threads", [1, 3])
def test_running_out_of_memory_halves_the_slab(threads):
    def doubled(rows):
        with torch_runtime.guard():
            if len(rows) > limit:
                raise torch.OutOfMemoryError
        return [2 * rows]

    feeder = runtime.Runtime(open_model(DEFAULT_MODEL), load_backend("cpu"), 224, threads)
    feeder.slab, limit = 4, 1
    assert feeder.in_slabs(doubled, np.arange(7))[0].tolist() == list(range(0, 14, 2))
    limit = 0
    with pytest.raises(MemoryError):
        feeder.in_slabs(doubled, np.arange(7))
    with pytest.raises(DeviceLostError), torch_runtime.guard():
        raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")


def test_a_build_without_cuda_is_named_or_else_passed_over(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(analysis, "choose_device", lambda *_: "cuda")
    with pytest.raises(CosalError, match="install a CUDA build"):
        device_for(Settings(), "cuda")
    assert device_for(Settings(), "auto") == "cpu"
    assert device_for(Settings(method="fused"), "auto") == "cuda"


@pytest.mark.skipif(not gpu_count(), reason="there is no GPU")
def test_a_gpu_agrees_with_the_cpu(analyser, scenes):
    groups = [images[:3] for images, _ in scenes.values()]
    on_gpu = Analyser(analyser.settings, "cuda").analyse(groups)
    for found, expected in zip(on_gpu, analyser.analyse(groups), strict=True):
        assert_agree(found, expected)

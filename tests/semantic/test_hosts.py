"""What the default method needs of a host: no PyTorch, no telemetry, no writable home."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import cosal_dask as cd
from cosal_dask.cluster import executor
from cosal_dask.host import caches
from cosal_dask.saliency.registry import DEFAULT_MODEL
from cosal_dask.saliency.semantic import onnx_runtime
from cosal_dask.saliency.semantic.model import Model, open_model
from tests.pipeline.conftest import client  # noqa: F401

IMAGE = np.random.default_rng(0).integers(0, 256, (1, 112, 112, 3), np.uint8)


@pytest.fixture
def preparations(tmp_path, monkeypatch):
    """A host on which nothing has been prepared yet, and a list of what then is."""
    monkeypatch.setattr(caches, "usual_folder", lambda: tmp_path / "home/cache")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    made, weights_of = [], Model.weights_of
    monkeypatch.setattr(Model, "weights_of", lambda *given: made.append(1) or weights_of(*given))
    caches.writable_folder.cache_clear()
    yield made
    caches.writable_folder.cache_clear()


def token(_=None):
    return onnx_runtime.load_network(open_model(DEFAULT_MODEL), "backbone", 112)(IMAGE)[0]


def test_a_cpu_needs_neither_pytorch_nor_transformers():
    script = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "onnx"]))
import cosal_dask as cd
from cosal_dask.analysis.synthetic import disc_scenes
images, truth = disc_scenes(2, 224)
assert (cd.detect(images).masks == truth).mean() > 0.97
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_runtime_holds_no_code_that_reports_home():
    libraries = [f for f in metadata.files("onnxruntime") if {".so", ".pyd"} & set(f.suffixes)]
    assert libraries
    assert not any(b"events.data.microsoft.com" in file.read_binary() for file in libraries)


def test_many_workers_prepare_the_model_once_and_damage_is_repaired(preparations, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(token, range(3))
    assert len(preparations) == 1
    (saved,) = tmp_path.rglob("*.onnx")
    saved.write_bytes(saved.read_bytes()[:1000])
    np.testing.assert_array_equal([*others, token(), token()], [first] * 4)
    assert len(preparations) == 2


def test_a_home_that_cannot_be_written_to_is_done_without(preparations, tmp_path):
    (tmp_path / "home").touch()  # which stops root too, as permissions would not
    np.testing.assert_array_equal(token(), token())
    (saved,) = tmp_path.rglob("*.onnx")
    assert len(preparations) == 1 and saved.parents[1].stat().st_mode & 0o777 == 0o700


def test_a_temporary_folder_that_others_may_write_to_is_not_trusted(preparations, tmp_path):
    (tmp_path / "home").touch()
    (laid := tmp_path / f"cosal-dask-{os.getuid()}").mkdir()
    Path.chmod(laid, 0o777)
    assert caches.writable_folder() != laid and caches.writable_folder().parent == tmp_path


@pytest.mark.parametrize("is_late", [False, True])
def test_a_worker_with_other_weights_is_refused(collection, tmp_path, client, monkeypatch, is_late):  # noqa: F811
    driver, digest = threading.current_thread(), Model.digest.func
    differs = property(
        lambda model: digest(model) if threading.current_thread() is driver else "other"
    )
    monkeypatch.setattr(Model, "digest", differs)
    if is_late:
        monkeypatch.setattr(executor, "check_workers", lambda *_: ("cpu", 1))
    with pytest.raises(cd.CosalError, match=r"worker .*has other weights for facebook/"):
        cd.run(collection / "photos", tmp_path / "out.zarr", client=client)
    assert len(cd.open_store(tmp_path / "out.zarr")) == 0

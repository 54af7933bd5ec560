"""What a GPU worker does on the host, and when there is to be one."""

import os
import sys

import numpy as np
import psutil
import pytest
from PIL import Image

from cosal_dask.cluster import executor
from cosal_dask.cluster.config import Cluster
from cosal_dask.host.threads import cores
from cosal_dask.io.loading import load
from cosal_dask.io.sources.base import Item
from cosal_dask.pipeline.worker.read import Reader, split


class Fatal(Item):
    def read(self):
        os._exit(7)


def items_in(photos):
    return [Item(path.name + path.parent.name, str(path), "") for path in photos.glob("*/*")]


def test_processes_decode_what_threads_do(photos):
    (photos / "a/bad.jpg").write_text("no picture")
    Image.new("RGBA", (9, 7), (1, 2, 3, 0)).save(photos / "b/clear.png")
    items = items_in(photos)
    found, expected = Reader(32, 60, 1, processes=2).read(items), load(items, 32)
    for name in ("items", "pixels", "sizes", "skipped", "visible"):
        np.testing.assert_equal(getattr(found, name), getattr(expected, name))
    assert len(found.skipped) == len(found.visible) == 1
    assert sum(len(share.items) for share in split(found, [items[:5], items[5:]])) == 13
    (bad,) = [item for item in items if "bad" in item.id]
    assert Reader(32, 60, 1, processes=2).read([bad]).skipped == expected.skipped


def test_a_decoder_that_dies_costs_only_the_file_that_killed_it(photos):
    reader, items = Reader(32, 60, 1, processes=2), items_in(photos)
    reader.read(items)
    for child in psutil.Process().children():
        if "decoders" in " ".join(child.cmdline()):
            child.kill()
    assert len(reader.read(items).items) == 12
    found = reader.read([Fatal("fatal", "fatal.jpg", ""), *items])
    assert len(found.items) == 12
    assert [skip.cause for skip in found.skipped] == ["reading it kills the process (status 7)"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux pins processes")
def test_cores_are_counted_anew_after_a_worker_is_pinned():
    usual = os.sched_getaffinity(0)
    assert cores() <= len(usual)
    os.sched_setaffinity(0, {min(usual)})
    try:
        assert cores() == 1
    finally:
        os.sched_setaffinity(0, usual)


def test_without_dask_cuda_a_local_job_stays_on_the_cpu(monkeypatch, client):
    monkeypatch.setattr(executor, "find_spec", lambda name: None)
    local, given = (executor.Executor(Cluster(), each, False) for each in (None, client))
    assert [local.usable("auto"), local.usable("cuda"), given.usable("auto")] == [
        "cpu",
        "cuda",
        "auto",
    ]

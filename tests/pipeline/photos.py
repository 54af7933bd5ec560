"""Small collections, and comparing the stores made of them."""

import time
import zlib

import numpy as np
from PIL import Image

import cosal_dask as cd
from cosal_dask.analysis.synthetic import disc_scenes


def add_photo(path, seed=None):
    seed = zlib.crc32(f"{path.parent.name}/{path.name}".encode()) if seed is None else seed
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(disc_scenes(1, 32, seed)[0][0, :24]).save(path, "PNG", compress_level=1)


def make_photos(folder, sizes):
    for group, size in sizes.items():
        for number in range(size):
            add_photo(folder / group / f"p{number * 7919 % 10007}x.png")
    return folder


def run(source, store, client, method="cluster", **options):
    return cd.run(source, store, method, client, progress=False, **options)


def contents(location):
    store = cd.open_store(location)
    return {g: store.read(g) | {"distances": store.group_distances(g)} for g in store.groups}


def assert_same(location, other):
    found, expected = contents(location), contents(other)
    assert list(found) == list(expected)
    assert found
    np.testing.assert_equal(found, expected)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value

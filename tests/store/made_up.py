"""Stores of made-up results, written through the real writer with no cluster and no images."""

import zlib
from contextlib import contextmanager

import numpy as np

from cosal_dask.settings import Settings
from cosal_dask.store.commit.log import Recipe
from cosal_dask.store.commit.writer import StoreWriter
from cosal_dask.store.files import Files
from cosal_dask.store.parts import Label, PartWriter

SIDE = 64
RECIPE = Recipe.of(Settings(method="fused"), "folder", "1")


def ids_of(group, count):
    return [f"{group}/{number:03}.jpg" for number in range(count)]


def results(ids, version):
    """Arrays that depend on each id and on the version, and are never all zero."""
    seeds = np.array([zlib.crc32(f"{id} {version}".encode()) % 250 + 1 for id in ids])
    maps = (seeds[:, None, None] + np.arange(SIDE * SIDE).reshape(SIDE, SIDE) // 7).astype(np.uint8)
    return {
        "sizes": np.full((len(ids), 2), SIDE, np.int32),
        "maps": maps,
        "masks": (maps > 100).astype(np.uint8),
        "presence": (seeds / 256).astype(np.float32),
        "embedding": np.outer(seeds, [1, 2, 3]).astype(np.float16),
    }


def distances(ids, version):
    presence = results(ids, version)["presence"]
    return np.abs(presence[:, None] - presence)


def write_part(writer, groups, version=1):
    """`groups` maps each name to its ids, or to their number."""
    part = PartWriter(writer.files, writer.recipe.key)
    for name, ids in groups.items():
        ids = ids_of(name, ids) if isinstance(ids, int) else ids
        part.append(ids, results(ids, version))
        part.end_piece(Label(name, version), distances(ids, version))
    return part.write()


@contextmanager
def writing(location, recipe=RECIPE, grace=3600, prune=False, **options):
    writer = StoreWriter(Files(location), recipe, "/photos", **options)
    try:
        yield writer
        if prune:
            writer.compact()
        writer.tidy(grace)
    finally:
        writer.claim.release("finished")


def add(location, groups, version=1, **options):
    with writing(location, **options) as writer:
        writer.publish(write_part(writer, groups, version))


def assert_holds(store, expected):
    """`expected` maps each group to its size and version."""
    assert store.groups == sorted(expected)
    assert store.ids == sorted(id for g, (count, _) in expected.items() for id in ids_of(g, count))
    for group, (count, version) in expected.items():
        ids, found = ids_of(group, count), store.read(group)
        assert found.pop("ids").tolist() == ids
        np.testing.assert_equal(found, results(ids, version))
        np.testing.assert_array_equal(store.group_distances(group), distances(ids, version))
        assert store.presence(ids[-1]) == found["presence"][-1]

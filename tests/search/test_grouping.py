"""A flat folder without labels."""

import hashlib

import numpy as np
import pytest
from PIL import Image

import cosal_dask as cd
from cosal_dask.analysis.synthetic import disc_scenes

COLOURS = [(215, 40, 35), (240, 220, 40), (245, 245, 245)]


def add(folder, colour, count, seed):
    """Views of one scene, under names that say nothing."""
    scene, names = disc_scenes(1, 128, colour, COLOURS[colour])[0][0], set()
    for y, x in np.random.default_rng([colour, seed]).integers(0, 24, (count, 2)):
        view = np.ascontiguousarray(scene[y : y + 100, x : x + 100])
        names.add(name := f"{hashlib.sha1(view).hexdigest()[:8]}x.png")
        Image.fromarray(view).save(folder / name)
    return names


def partition(location):
    store = cd.open_store(location)
    return {frozenset(store.read(group, ["ids"])["ids"]) for group in store.groups}


@pytest.fixture
def run(client, tmp_path):
    (tmp_path / "flat").mkdir()

    def run(store="out.zarr", group_by="similarity"):
        paths = tmp_path / "flat", tmp_path / store
        return cd.run(*paths, "cluster", client, progress=False, group_by=group_by)

    return run


def test_groups_follow_the_folder_from_night_to_night(run, tmp_path):
    kinds = [add(tmp_path / "flat", colour, 4, 0) for colour in (0, 1)]
    run()
    assert partition(tmp_path / "out.zarr") == set(map(frozenset, kinds))
    assert run().images == 0

    kinds.append(add(tmp_path / "flat", 2, 3, 0))
    (tmp_path / "flat" / min(kinds[0])).unlink()  # which gave its group its name
    kinds[0].remove(min(kinds[0]))
    (tmp_path / "flat/torn.png").write_bytes(b"\x89PNG")
    summary = run()
    assert (summary.images, summary.images_unchanged) == (6, 4)
    assert [skip["id"] for skip in summary.skipped] == ["torn.png"]
    assert partition(tmp_path / "out.zarr") == set(map(frozenset, kinds))
    run("fresh.zarr")
    assert (
        cd.open_store(tmp_path / "fresh.zarr").groups == cd.open_store(tmp_path / "out.zarr").groups
    )


@pytest.mark.parametrize(("group_by", "count"), [("similarity", 1), ("none", 3)])
def test_images_alone(run, tmp_path, group_by, count):
    names = add(tmp_path / "flat", 0, count, 0)
    run(group_by=group_by)
    assert partition(tmp_path / "out.zarr") == {frozenset([name]) for name in names}
    assert len(cd.open_store(tmp_path / "out.zarr").neighbours(min(names), 9)) == count - 1

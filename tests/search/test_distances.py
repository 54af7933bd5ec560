"""`cosal distances`, and neighbours that are never stale."""

import json
import shutil

import numpy as np
import pytest
import zarr

import cosal_dask as cd
from cosal_dask.cli import main
from cosal_dask.kernels import gpu_count
from cosal_dask.search import update as distances
from cosal_dask.search import update_tasks
from cosal_dask.store import NotInStoreError
from cosal_dask.store.derived import catalogue, dense, lists, segments
from cosal_dask.store.derived import folder as derived
from cosal_dask.store.verification import verify
from tests.s3 import s3_bucket  # noqa: F401
from tests.search.vector_stores import VectorStore, clustered


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    """Several segments and bands for a few hundred images."""
    monkeypatch.setattr(segments, "SEGMENT_ROWS", 250)
    monkeypatch.setattr(lists, "BAND_ENTRIES", 128 * 150)


def update(made, *arguments, **options):
    return cd.update_distances(made.location, *arguments, progress=False, **options)


def saved_only(made):
    """The store, made to fail rather than compute a neighbour on request."""
    store = cd.open_store(made.location)
    store.read_catalogue(lambda vector_rows: setattr(vector_rows, "nearest", None))
    return store


def test_saved_and_requested_neighbours_are_exact_and_alike(made, client):
    made.fill(range(40))
    before = cd.open_store(made.location)
    assert made.recall(before, every=7) == 1
    summary = update(made, client=client)
    assert (summary.neighbours, summary.images, summary.recall) == ("computed", 400, None)
    store = saved_only(made)
    assert made.recall(store) == 1
    for id in store.ids[::50]:
        assert store.neighbours(id, 30)[:5] == store.neighbours(id, 5) == before.neighbours(id, 5)
    assert made.recall(cd.open_store(made.location), k=1000, every=99) == 1
    assert update(made).neighbours == "unchanged"
    assert store.neighbours("g000/00", 0) == []
    with pytest.raises(NotInStoreError, match="no image 'g0'"):
        store.neighbours("g0", 3)


def test_updates_equal_a_rebuild_and_nothing_stale_is_served(made):
    update(made.fill(range(60)))
    for numbers, gone in [([3], []), ([60, 61], ["g010"]), ([], ["g003", "g020"]), ([10], [])]:
        made.fill(numbers, version=len(made.groups), drop=gone)
        assert made.recall(cd.open_store(made.location), every=13) == 1
        summary = update(made)
        assert summary.neighbours == "updated"
        assert summary.added == 10 * len(numbers)
        assert made.recall(saved_only(made)) == 1
    with pytest.raises(NotInStoreError):
        cd.open_store(made.location).neighbours("g020/00", 3)
    assert update(made.fill(range(30), version=99)).neighbours == "computed"
    assert len(list(made.location.glob("derived/neighbours/*-*"))) == 2


def test_an_open_store_keeps_its_view_while_the_files_are_replaced(made):
    update(made.fill(range(30)))
    old, then = cd.open_store(made.location), VectorStore(None)
    old.neighbours("g000/00", 1)
    then.groups = made.groups
    update(made.fill(range(30), version=1))
    assert then.recall(old, every=11) == 1
    old.refresh()
    assert made.recall(old, every=11) == 1


def test_an_image_in_two_groups_counts_once_by_its_first(made):
    x, y = clustered(2, 7)
    update(made.fill(range(20)).put({"b": {"shared": x, "b1": y}, "c": {"shared": y}}))
    for groups, gone in [({}, ["b"]), ({"a": {"shared": x}, "copy": {"shared": x}}, [])]:
        assert made.recall(saved_only(made), every=2) == 1
        made.put(groups, gone)
        assert made.recall(cd.open_store(made.location), every=20) == 1
        assert update(made).neighbours == "updated"
    assert made.recall(saved_only(made)) == 1


@pytest.mark.parametrize("count", [1, 2, 150])
def test_identical_images(made, count):
    update(made.put({"g": {f"{i:03}": np.ones(8) for i in range(count)}}), dense=True)
    found = saved_only(made).neighbours(f"{count - 1:03}", 3)
    assert found == [(f"{i:03}", 0) for i in range(min(count - 1, 3))]
    assert not cd.open_store(made.location).dense_distances().any()


def test_shortlists_from_the_saved_index(made, client, monkeypatch):
    monkeypatch.setattr(distances, "MOST_EXACT", {"cpu": 100})
    monkeypatch.setattr(distances, "SHORTLIST_SHARE", 1)
    monkeypatch.setattr(catalogue, "MOST_SCANNED", 100)
    monkeypatch.setattr(segments, "SEGMENT_ROWS", 1000)
    assert update(made.fill(range(200)), client=client).recall >= 0.98
    assert made.recall(saved_only(made), every=5) >= 0.98
    made.fill([5, 6, 200], version=1, drop=["g007"])
    assert made.recall(cd.open_store(made.location), every=25) >= 0.98
    summary = update(made, client=client)
    assert (summary.neighbours, summary.added, summary.removed) == ("updated", 30, 30)
    store = saved_only(made)
    assert made.recall(store, every=5) >= 0.98
    ids, matrix = made.truth()
    new = np.char.startswith(ids, "g200")
    owed = (matrix <= np.sort(matrix)[:, 100:101]) & new & ~new[:, None]
    paid = [
        ids[j] in dict(store.neighbours(ids[i], 100, context=False)) for i, j in np.argwhere(owed)
    ]
    assert len(paid) > 300
    assert np.mean(paid) >= 0.98


@pytest.mark.parametrize("lost", ["*lists/rows/c.1.0", "*vectors/0-vectors/c.0.0", "*/0/ids/c.0"])
def test_damage_is_reported_and_then_repaired(made, lost):
    update(made.fill(range(40)), dense=True)
    (file,) = made.location.glob(f"derived/neighbours/{lost}")
    file.write_bytes(file.read_bytes()[:-9])
    store = cd.open_store(made.location)
    with pytest.raises(cd.CosalError, match="is damaged"):
        store.neighbours("g020/00", 100)
    assert [made.location / path for path in verify(made.location).faults] == [file]
    assert made.recall(store, every=40) == 1
    assert update(made).neighbours == "computed"
    assert not verify(made.location).faults


def test_an_update_that_meets_damage_starts_afresh(made, client):
    update(made.fill(range(40)))
    next(made.location.glob("derived/neighbours/*lists/distances/c.2.0")).unlink()
    assert update(made.fill([40]), client=client).neighbours == "computed"
    assert made.recall(saved_only(made), every=9) == 1


def test_a_task_is_tried_again_and_a_failure_leaves_the_old_lists(made, client, monkeypatch):
    write, faults = update_tasks._Lister.write_band, [OSError("cable")] * 2

    def faulty(*arguments):
        if faults:
            raise faults.pop()
        return write(*arguments)

    monkeypatch.setattr(update_tasks._Lister, "write_band", faulty)
    update(made.fill(range(10)), client=client)
    faults += [OSError("cable")] * 3
    with pytest.raises(cd.CosalError, match=r"failed 3 times.*cable"):
        update(made, client=client, rebuild=True)
    assert made.recall(saved_only(made)) == 1
    assert len(list(made.location.glob("derived/neighbours/*-*"))) == 2


def test_a_killed_runs_files_are_freed_later(made):
    update(made.fill(range(3)))
    derived = made.location / "derived/neighbours"
    abandoned, in_progress = derived / "1000-00-lists", derived / "99999999999-00-lists"
    for folder in (abandoned, in_progress):
        shutil.copytree(next(derived.glob("*vectors")), folder)
    update(made, rebuild=True)
    assert (abandoned.exists(), in_progress.exists()) == (False, True)


def test_the_dense_matrix(made, client, monkeypatch):
    monkeypatch.setattr(dense, "_BAND_BYTES", 2**18)
    made.fill(range(60, 0, -1))
    with pytest.raises(cd.CosalError, match="has not been computed"):
        cd.open_store(made.location).dense_distances()
    assert update(made, dense=True, client=client).dense == "computed"
    store, (ids, matrix) = cd.open_store(made.location), made.truth()
    assert store.ids == ids
    np.testing.assert_array_equal(store.dense_distances(), matrix)
    np.testing.assert_array_equal(store.dense_distances(slice(590, 3, -7)), matrix[590:3:-7])
    assert update(made, dense=True).dense == "unchanged"
    update(made.fill([1], version=1))
    with pytest.raises(cd.CosalError, match="other results"):
        cd.open_store(made.location).dense_distances()


def test_zarr_alone_reads_them(made):
    update(made.fill(range(30)), dense=True)
    root, (ids, matrix) = zarr.open_group(made.location, mode="r"), made.truth()
    record = root["derived/neighbours"].attrs
    assert record["version"] == derived.results_version(
        cd.open_store(made.location).catalogue.index
    )
    assert [id for name in record["segments"] for id in root[name]["ids"][:]] == ids
    rows, found = (root[record["lists"]][name][:] for name in ("rows", "distances"))
    np.testing.assert_array_equal(found, np.sort(matrix)[:, 1:129])
    np.testing.assert_array_equal(found, np.take_along_axis(matrix, rows, 1))
    np.testing.assert_array_equal(root[root["derived/dense"].attrs["distances"]][:], matrix)
    assert len(list(root["derived"].members(max_depth=None))) > 10


def test_on_object_storage(s3_bucket):  # noqa: F811
    made = VectorStore(f"{s3_bucket}/out.zarr").fill(range(15))
    update(made, dense=True)
    np.testing.assert_array_equal(cd.open_store(made.location).dense_distances(), made.truth()[1])
    assert update(made.fill([3], version=1)).neighbours == "updated"
    assert made.recall(saved_only(made)) == 1


def test_the_command_on_worker_processes(made, monkeypatch, capsys):
    monkeypatch.setattr("cosal_dask.search.update.LEAST_SECONDS", 0)
    location = str(made.fill(range(30)).location)
    assert main(["distances", location, "--top-k", "200", "--workers", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["top_k"] == 200
    assert made.recall(saved_only(made), k=200, every=5) == 1


def test_refusals(made, monkeypatch, capsys):
    location = str(made.fill(range(3)).location)
    monkeypatch.setattr(dense, "MOST_IMAGES", 29)
    for flags, status, message in [
        (["--top-k", "0"], 2, "at least 1"),
        (["--metric", "chi2"], 2, "add --dense"),
        (["--dense", "--metric", "x"], 2, "unknown metric"),
        (["--dense"], 1, "GiB (30 images); the limit is"),
        *([] if gpu_count() else [(["--device", "cuda"], 1, "needs an NVIDIA GPU")]),
    ]:
        assert main(["distances", location, *flags]) == status
        assert message in capsys.readouterr().err
    assert not (made.location / "derived").exists()
    monkeypatch.setattr(catalogue, "MOST_UNSAVED", 29)
    with pytest.raises(
        cd.CosalError, match="30 images that `cosal distances --by object` has not seen"
    ):
        cd.open_store(location).neighbours("g000/00", 1)

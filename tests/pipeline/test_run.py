"""What a run computes, and what it makes of odd input."""

import itertools
import shutil
import threading

import numpy as np
import pytest

import cosal_dask as cd
from cosal_dask.analysis import references
from cosal_dask.analysis.analyser import Analyser
from cosal_dask.cluster import executor
from cosal_dask.distances.vectors import distance_matrix
from cosal_dask.io.filesystem import LOCAL
from cosal_dask.kernels import gpu_count
from cosal_dask.pipeline import backlog, compute, tasks
from cosal_dask.pipeline.worker import part, process
from tests.pipeline.photos import add_photo, assert_same, contents, make_photos, run


def test_a_run_stores_what_detect_finds(photos, store, client):
    summary = cd.run(photos, store, "fused", client=client, progress=False)
    assert (summary.images, summary.groups, summary.exit_status) == (12, 5, 0)
    stored = cd.open_store(store)
    assert (stored.settings.method, stored.source) == ("fused", str(photos))
    assert stored.ids == sorted(p.relative_to(photos).as_posix() for p in photos.glob("*/*"))
    ids = [id for id in stored.ids if id.startswith("c/")]
    result = cd.detect([photos / id for id in ids], "fused")
    for number, id in enumerate(ids):
        assert stored.map(id).shape == (24, 32)
        np.testing.assert_array_equal(stored.map(id), result.maps[number])
        np.testing.assert_array_equal(stored.mask(id), result.masks[number])
    np.testing.assert_array_equal(stored.group_distances("c"), result.distances)


def test_results_do_not_depend_on_how_groups_are_packed(
    photos, store, client, undisturbed, monkeypatch
):
    together = undisturbed(photos, method="fused")
    monkeypatch.setitem(compute.MOST_IMAGES, "cpu", 1)
    monkeypatch.setattr(backlog, "IMAGES_IN_MEMORY", 3)
    monkeypatch.setattr(backlog, "_BUNDLE_IMAGES", 4)
    run(photos, store, client, "fused")
    assert [len(cd.open_store(location).blocks()) for location in (together, store)] == [1, 5]
    assert_same(store, together)


def test_a_huge_group_in_pieces_equals_the_same_group_whole(
    tmp_path, store, client, undisturbed, monkeypatch
):
    photos = make_photos(tmp_path / "photos", {"huge": 70, "small": 2})
    (photos / "huge/broken.png").write_bytes(b"")
    monkeypatch.setattr(references, "CHUNK", 50)
    whole = undisturbed(photos)
    monkeypatch.setattr(tasks, "DENSE_LIMIT", 60)
    monkeypatch.setattr(tasks, "PIECE_IMAGES", 50)
    summary = run(photos, store, client)
    assert (summary.groups, summary.images, len(summary.skipped)) == (2, 72, 1)
    stored = cd.open_store(store)
    assert len(stored.blocks(["huge"])) == 2
    assert_same(store, whole)
    arrays = stored.read("huge")
    block = stored.group_distances("huge", slice(45, 55), slice(3))
    np.testing.assert_array_equal(block, distance_matrix(arrays, arrays)[45:55, :3])


def test_a_gpus_task_reads_analyses_and_writes_at_once(
    photos, store, client, undisturbed, monkeypatch
):
    """Reading batch 3, analysing batch 2 and writing batch 1 wait for each other."""
    make_photos(photos, {"large": 7})
    monkeypatch.setattr(references, "CHUNK", 4)
    expected, meeting = undisturbed(photos), threading.Barrier(3, timeout=60)

    def meet_at_call(number, owner, name):
        calls, original = itertools.count(1), getattr(owner, name)

        def call(*arguments):
            if next(calls) == number:
                meeting.wait()
            return original(*arguments)

        monkeypatch.setattr(owner, name, call)

    meet_at_call(3, part.Reader, "read")
    meet_at_call(2, Analyser, "analyse")
    meet_at_call(1, part.PartWriter, "append")
    monkeypatch.setitem(part.BATCH_IMAGES, "cuda", 3)
    monkeypatch.setattr(executor, "check_workers", lambda *_: ("cuda", 1))
    monkeypatch.setattr(process, "device_for", lambda *_: "cpu")
    summary = run(photos, store, client)
    assert (summary.device, summary.failed_tasks) == ("cuda", 0)
    assert_same(store, expected)


def test_each_image_alone(photos, store, client):
    run(photos, store, client, group_by="none")
    stored = cd.open_store(store)
    assert stored.groups == stored.ids
    alone = cd.detect([photos / stored.ids[0]], method="cluster")
    np.testing.assert_array_equal(stored.map(stored.ids[0]), alone.maps[0])
    assert run(photos, store, client, group_by="none").images_unchanged == 12


def test_regrouping_by_similarity_keeps_each_image_in_one_group(photos, store, client, undisturbed):
    similar = {"group_by": "similarity"}
    run(photos, store, client, **similar)
    assert run(photos, store, client, **similar).images == 0
    add_photo(photos / "0 first.png")
    next(photos.glob("b/*")).unlink()
    summary = run(photos, store, client, **similar)
    assert (summary.gone, len(cd.open_store(store))) == ([], 12)
    assert_same(store, undisturbed(photos, **similar))

    before = contents(store)
    for group in "ac":
        shutil.rmtree(photos / group)
    with pytest.raises(cd.CosalError, match=r"nothing was regrouped: 6 of the 12 .* --force"):
        run(photos, store, client, **similar)
    np.testing.assert_equal(contents(store), before)
    run(photos, store, client, group_by="folder", overwrite=True, prune=True, force=True)
    assert not (store / "derived/alone").exists()


def test_a_manifest_may_put_an_image_in_two_groups(photos, store, client):
    first, second, third = sorted(photos.glob("a/*"))
    rows = [(first, "007"), (second, "007"), (second, "x"), (third, "x")]
    manifest = photos / "list.csv"
    manifest.write_text("path,group\n" + "".join(f"a/{p.name},{g}\n" for p, g in rows))
    run(manifest, store, client)
    assert cd.open_store(store).groups_of(f"a/{second.name}") == ["007", "x"]
    alone = store.with_name("alone.zarr")
    assert run(manifest, alone, client, group_by="none").images == 3
    assert run(manifest, alone, client, group_by="none").images == 0


def test_bad_files_are_named_and_the_rest_of_their_groups_is_done(
    photos, store, client, undisturbed
):
    clean = undisturbed(photos)
    (photos / "a/cut.png").write_bytes(next(photos.glob("b/*")).read_bytes()[:200])
    (photos / "all bad").mkdir()
    (photos / "all bad/empty.jpg").write_bytes(b"")
    for computed in (12, 0):
        summary = run(photos, store, client)
        assert (summary.exit_status, summary.images) == (3, computed)
        assert summary.images_unchanged == 12 - computed
        assert [skip["id"] for skip in summary.skipped] == ["a/cut.png", "all bad/empty.jpg"]
    assert "empty" in cd.open_store(store).skipped["all bad"][0].cause
    assert_same(store, clean)

    add_photo(photos / "a/cut.png")
    shutil.rmtree(photos / "all bad")
    summary = run(photos, store, client)
    assert (summary.exit_status, summary.images, summary.gone) == (0, 4, [])
    assert cd.open_store(store).skipped == {}


@pytest.fixture
def unreadable(monkeypatch):
    """Add paths to the set to make reading them fail, with no change to the files."""
    paths, read = set(), LOCAL.fetch

    def read_or_refuse(path):
        if path in map(str, paths):
            raise PermissionError(13, "Permission denied")
        return read(path)

    monkeypatch.setattr(LOCAL, "fetch", read_or_refuse)
    return paths


def test_a_failed_read_is_tried_again_by_the_next_run(
    photos, store, client, undisturbed, unreadable
):
    unreadable.add(next(photos.glob("a/*")))
    summary = run(photos, store, client)
    assert (summary.exit_status, summary.images) == (3, 11)
    assert "Permission denied" in summary.skipped[0]["cause"]
    unreadable.clear()
    summary = run(photos, store, client)
    assert (summary.exit_status, summary.images) == (0, 3)
    assert_same(store, undisturbed(photos))


def test_a_failed_read_never_costs_a_stored_result(photos, store, client, unreadable):
    run(photos, store, client)
    before = contents(store)
    unreadable.add(next(photos.glob("a/*")))
    add_photo(photos / "a/new.png")
    assert run(photos, store, client, prune=True, keep_hours=0).exit_status == 3
    np.testing.assert_equal(contents(store), before)
    unreadable.clear()
    assert run(photos, store, client).images == 4


def test_a_store_inside_its_source_is_not_input(photos, client, monkeypatch):
    monkeypatch.chdir(photos)
    assert run(".", "out.zarr", client).images == 12
    add_photo(photos / "out.zarr/derived/picture.png")
    summary = run(".", "out.zarr", client)
    assert (summary.images, summary.images_unchanged) == (0, 12)


def test_a_source_that_has_moved_is_not_computed_again(photos, store, client):
    run(photos, store, client)
    moved = photos.rename(photos.with_name("moved"))
    assert run(moved, store, client).images == 0
    assert cd.open_store(store).source == str(moved)


def test_refusals_come_before_anything_is_written(photos, store, client, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(cd.CosalError, match="no images found"):
        run(tmp_path / "empty", store, client)
    with pytest.raises(cd.CosalError, match="does not exist"):
        run(tmp_path / "missing", store, client)
    with pytest.raises(cd.CosalError, match="did you mean 'prune'"):
        run(photos, store, client, prun=True)
    assert not store.exists()
    with pytest.raises(cd.CosalError, match="is not a cosal store, and holds a"):
        run(photos, photos, client)
    with pytest.raises(cd.CosalError, match="Not a directory"):
        run(photos, next(photos.glob("a/*")), client)
    assert sorted(path.name for path in photos.iterdir()) == list("abcde")


@pytest.mark.skipif(gpu_count() > 0, reason="this machine has a GPU")
def test_cuda_without_a_gpu_is_an_error(photos, store, client):
    with pytest.raises(cd.CosalError, match="needs an NVIDIA GPU"):
        run(photos, store, None, device="cuda")
    assert not store.exists()
    with pytest.raises(cd.CosalError, match=r"worker tcp.* and 1 more: device cuda needs"):
        run(photos, store, client, device="cuda")

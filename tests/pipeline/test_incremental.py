"""Later runs on one store: changes, other settings, pruning and repair."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

import cosal_dask as cd
from cosal_dask.pipeline import compute, prune
from cosal_dask.saliency.registry import METHODS
from cosal_dask.store.commit.writer import StoreWriter
from cosal_dask.store.verification import verify
from tests.pipeline.photos import add_photo, assert_same, contents, run


@pytest.fixture
def stored(photos, store, client):
    run(photos, store, client)
    return contents(store)


def test_only_new_and_changed_groups_are_computed(photos, store, client, stored, undisturbed):
    summary = run(photos, store, None)
    assert (summary.images, summary.groups_unchanged, summary.workers) == (0, 5, 0)
    add_photo(next(photos.glob("a/*")), seed=1)
    next(photos.glob("b/*")).unlink()
    add_photo(photos / "new/one.png")
    summary = run(photos, store, client)
    assert (summary.groups, summary.images, summary.groups_unchanged) == (3, 3 + 1 + 1, 3)
    assert_same(store, undisturbed(photos))


def test_a_vanished_group_is_kept_until_it_is_pruned(photos, store, client, stored):
    shutil.rmtree(photos / "b")
    summary = run(photos, store, client)
    assert (summary.gone, summary.exit_status) == (["b"], 0)
    reader = cd.open_store(store)
    summary = run(photos, store, client, prune=True)
    assert (summary.gone, summary.pruned) == ([], ["b"])
    np.testing.assert_array_equal(reader.read("b")["maps"], stored.pop("b")["maps"])
    np.testing.assert_equal(contents(store), stored)


def test_pruning_much_must_be_forced_and_then_frees_space(photos, store, client, stored):
    def size():
        return sum(path.stat().st_size for path in store.glob("parts/*/maps/c*"))

    before = size()
    for group in "abc":
        shutil.rmtree(photos / group)
    summary = run(photos, store, client, prune=True, keep_hours=0)
    assert summary.exit_status == 1
    assert "8 of the 12 stored images" in summary.undone[0]
    np.testing.assert_equal(contents(store), stored)
    summary = run(photos, store, client, prune=True, force=True, keep_hours=0)
    assert (len(summary.pruned), summary.parts_freed, summary.exit_status) == (3, 1, 0)
    assert size() < before / 2
    np.testing.assert_equal(contents(store), {group: stored[group] for group in "de"})


def thin_out(photos):
    """Delete all but the first file of each group."""
    for folder in photos.iterdir():
        for path in sorted(folder.iterdir())[1:]:
            path.unlink()


@pytest.mark.parametrize(
    "settings", [{}, {"overwrite": True}, {"overwrite": True, "smoothness": 1}]
)
def test_pruning_counts_the_images_that_leave_their_groups(photos, store, client, stored, settings):
    thin_out(photos)
    summary = run(photos, store, client, prune=True, **settings)
    assert (summary.exit_status, summary.images_removed) == (1, 0)
    assert "7 of the 12 stored images" in summary.undone[0]
    np.testing.assert_equal(contents(store), stored)
    summary = run(photos, store, client, prune=True, force=True, **settings)
    assert (summary.exit_status, summary.images_removed, len(cd.open_store(store))) == (0, 7, 5)


def test_groups_that_are_gone_and_that_have_shrunk_add_up(photos, store, client, stored):
    shutil.rmtree(photos / "b")
    for group in "ac":
        next(photos.glob(f"{group}/*")).unlink()
    assert "4 of the 12 stored images" in run(photos, store, client, prune=True).undone[0]
    np.testing.assert_equal(contents(store), stored)


def test_a_plain_run_drops_a_few_images_and_keeps_many(photos, store, client, stored, monkeypatch):
    thin_out(photos)
    add_photo(photos / "new/one.png")
    monkeypatch.setattr(prune, "FEW_IMAGES", 6)
    summary = run(photos, store, client)
    assert (summary.images, summary.groups_shrunk, len(cd.open_store(store))) == (1, 5, 13)
    assert "Every image was kept" in summary.undone[0]
    monkeypatch.setattr(prune, "FEW_IMAGES", 7)
    summary = run(photos, store, client)
    assert (summary.exit_status, summary.images_removed, len(cd.open_store(store))) == (0, 7, 6)


def test_images_that_only_change_their_group_do_not_leave(photos, store, client):
    ids, manifest = [f"{p.parent.name}/{p.name}" for p in photos.glob("*/*")], photos / "list.csv"
    for groups in ("aabb" * 3, "bbaa" * 3):
        manifest.write_text(
            "path,group\n" + "\n".join(map(",".join, zip(ids, groups, strict=True)))
        )
        summary = run(manifest, store, client, prune=True)
        assert (summary.exit_status, summary.images, summary.images_removed) == (0, 12, 0)


def test_every_run_frees_replaced_parts_after_a_while(photos, store, client, stored):
    (old,) = store.glob("parts/*/")
    for group in "abc":
        add_photo(photos / group / "new.png")
    assert run(photos, store, client).parts_kept == 1 and old.exists()
    assert run(photos, store, client, keep_hours=0).parts_freed == 1 and not old.exists()
    assert len(cd.open_store(store)) == 15 and not verify(store).faults


def test_another_collection_is_refused_though_its_names_are_the_same(tmp_path, store, client):
    bears, cars = tmp_path / "bears", tmp_path / "cars"
    for seed, name in enumerate(["bears/1.png", "bears/2.png", "cars/1.png", "cars/2.png"]):
        add_photo(tmp_path / name, seed)
    run(bears, store, client)
    before = contents(store)
    with pytest.raises(
        cd.CosalError, match=rf"images in {bears}, not those in {cars}.*--overwrite"
    ):
        run(cars, store, client)
    np.testing.assert_equal(contents(store), before)
    assert run(cars, store, client, overwrite=True).images == 2
    assert cd.open_store(store).source == str(cars)
    assert run(cars, store, client).images_unchanged == 2


def test_a_subfolder_does_not_take_the_sources_place(photos, store, client, stored):
    with pytest.raises(cd.CosalError, match="not those in"):
        run(photos / "a", store, client)
    assert "--prune --force" in run(photos / "a", store, client, overwrite=True).undone[0]
    assert cd.open_store(store).source == str(photos)
    np.testing.assert_equal(contents(store), stored)


def test_a_copy_of_the_source_with_a_few_changes_is_the_same_collection(
    photos, store, client, stored
):
    copy = shutil.copytree(photos, photos.with_name("copy"), copy_function=shutil.copy)
    add_photo(next(copy.glob("a/*")), seed=1)
    (copy / "notes.txt").touch()
    (copy / "a/download").touch()
    summary = run(copy, store, client)
    assert (summary.exit_status, summary.left_out) == (0, {".txt": 1, "": 1})
    assert cd.open_store(store).source == str(copy)


def test_an_empty_or_unlistable_source_deletes_nothing(photos, store, client, stored):
    forced = {"prune": True, "force": True, "keep_hours": 0}
    shutil.rmtree(photos / "a")
    (photos / "a").symlink_to(photos.parent / "not mounted")
    summary = run(photos, store, client, **forced)
    assert (summary.exit_status, summary.listing_errors[0]["folder"]) == (3, "a")
    shutil.rmtree(photos)
    photos.mkdir()
    with pytest.raises(cd.CosalError, match="no images found"):
        run(photos, store, client, **forced)
    np.testing.assert_equal(contents(store), stored)


@pytest.mark.parametrize("volume", ["b", "volume"])
def test_a_half_mounted_source_deletes_nothing(photos, store, client, volume):
    """Even if it is a small share. The bare mount point is empty, and older than the last run."""
    add_photo(photos / "volume/deep/one.png")
    run(photos, store, client)
    before = contents(store)
    shutil.rmtree(photos / volume)
    (photos / volume).mkdir()
    if volume == "b":
        os.utime(photos / volume, (0, 0))
    for options in ({}, {"overwrite": True, "smoothness": 1}):
        summary = run(photos, store, client, prune=True, keep_hours=0, **options)
        assert summary.exit_status == 1
        assert f"{photos / volume} is empty" in summary.undone[0]
        np.testing.assert_equal(contents(store), before)
    (photos / volume).rmdir()
    assert len(run(photos, store, client, prune=True).pruned) == 1


def test_a_group_whose_images_were_deleted_is_pruned(photos, store, client, stored):
    for path in photos.glob("b/*"):
        path.unlink()
    assert run(photos, store, client, prune=True).pruned == ["b"]


def test_other_settings_are_refused_by_name(photos, store, client, stored):
    with pytest.raises(cd.CosalError, match=r"method cluster, not single.*--overwrite"):
        run(photos, store, client, "single")
    with pytest.raises(
        cd.CosalError, match=r"smoothness [\d.]+, not 7.0; group_by folder, not none"
    ):
        run(photos, store, client, smoothness=7, group_by="none")
    assert len(cd.open_store(store).runs()) == 1


def test_a_run_takes_what_it_leaves_open_from_the_store(photos, store, client):
    run(photos, store, client, "simrank", smoothness=1, simrank_prior=False, group_by="none")
    before = cd.open_store(store).settings
    add_photo(photos / "a/new.png")
    summary = run(photos, store, client, None)
    assert (summary.method, summary.images, summary.images_unchanged) == ("simrank", 1, 12)
    assert run(photos, store, client, None, overwrite=True).images == 13
    assert cd.open_store(store).settings == before
    run(photos, store, client, "single", overwrite=True)
    assert cd.open_store(store).settings == cd.Settings(method="single", smoothness=1)


def test_a_setting_that_the_method_does_not_use_is_not_compared(photos, store, client, stored):
    assert run(photos, store, client, model="another", simrank_prior=False).images_unchanged == 12


def test_an_overwrite_shows_nothing_until_it_is_whole_and_resumes(
    photos, store, client, stored, undisturbed, monkeypatch
):
    publish, published = StoreWriter.publish, []

    def publish_then_stop(writer, pieces):
        change = publish(writer, pieces[:1])
        published.extend(change.pieces)
        if published:
            raise KeyboardInterrupt
        return change

    monkeypatch.setitem(compute.MOST_IMAGES, "cpu", 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StoreWriter, "publish", publish_then_stop)
        run(photos, store, client, "single", overwrite=True)
    reader = cd.open_store(store)
    assert (reader.settings.method, reader.runs()[-1]["state"]) == ("cluster", "interrupted")
    np.testing.assert_equal(contents(store), stored)

    assert run(photos, store, client, "single", overwrite=True).groups_unchanged == 1
    assert cd.open_store(store).settings.method == "single"
    assert_same(store, undisturbed(photos, method="single"))
    np.testing.assert_array_equal(reader.read("a")["maps"], stored["a"]["maps"])
    run(photos, store, client, "cluster", overwrite=True)
    np.testing.assert_equal(contents(store), stored)


def test_an_overwrite_gives_up_vanished_groups_only_with_prune(photos, store, client, stored):
    shutil.rmtree(photos / "b")
    summary = run(photos, store, client, "single", overwrite=True)
    assert summary.exit_status == 1
    assert "2 of the 12 stored images" in summary.undone[0]
    np.testing.assert_equal(contents(store), stored)
    summary = run(photos, store, client, "single", overwrite=True, prune=True)
    assert (summary.exit_status, summary.images) == (0, 0)
    assert cd.open_store(store).groups == list("acde")


def test_an_overwrite_may_regroup_or_just_compute_again(photos, store, client, stored):
    assert run(photos, store, client, overwrite=True).images == 12
    assert run(photos, store, client, group_by="none", overwrite=True).exit_status == 0
    assert len(cd.open_store(store).groups) == 12


def test_a_new_revision_of_the_method_replaces_everything(
    photos, store, client, stored, monkeypatch
):
    before = cd.open_store(store).version
    monkeypatch.setitem(METHODS, "cluster", replace(METHODS["cluster"], revision=99))
    assert run(photos, store, client).images == 12
    assert cd.open_store(store).version != before


def test_the_run_after_verify_repairs_the_damage(photos, store, client, stored):
    add_photo(photos / "z/one.png")
    (shard,) = store.glob("parts/*/masks/c*")
    run(photos, store, client)
    before = contents(store)
    os.truncate(shard, 10)
    assert verify(store).groups == list("abcde")
    summary = run(photos, store, client)
    assert (summary.images, summary.images_unchanged) == (12, 1)
    np.testing.assert_equal(contents(store), before)
    assert not verify(store).faults

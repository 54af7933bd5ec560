"""Jobs over shards and tables: their results, their reruns, and finding the pixels again."""

import re
import tarfile
import time

import numpy as np
import pandas as pd
import pytest

import cosal_dask as cd
from cosal_dask.cli import main
from cosal_dask.export import export
from cosal_dask.io.filesystem.remote import resolve
from cosal_dask.io.sources import folder
from cosal_dask.io.sources.shards.source import Shard
from cosal_dask.pipeline import compute, listing
from tests.pipeline.conftest import client, photos, store, undisturbed  # noqa: F401
from tests.pipeline.photos import assert_same, make_photos, run
from tests.s3 import s3_bucket  # noqa: F401
from tests.sources import shards

# ruff: noqa: F811

LISTING = {"group": "listing"}


@pytest.fixture
def indexed(monkeypatch):
    names, index = [], Shard.index
    monkeypatch.setattr(Shard, "index", lambda *both: names.append(both[0].name) or index(*both))
    monkeypatch.setattr("cosal_dask.cluster.tasks.Sealed.__init__", _keep)
    monkeypatch.setattr(
        "cosal_dask.cluster.tasks.Sealed.__call__", lambda self: _TASKS[self.number]()
    )
    return names


_TASKS = []  # so that the workers, which are threads, call what a test has put in place


def _keep(self, task):
    self.number = len(_TASKS)
    _TASKS.append(task)


def test_shards_give_the_folders_results_and_are_indexed_once(
    photos, store, client, undisturbed, tmp_path, indexed
):
    source = shards.write_tars(photos, tmp_path / "shards")
    assert run(source, store, client, columns=LISTING).images == 12
    ours, theirs = cd.open_store(store), cd.open_store(undisturbed(photos))
    for group in theirs.groups:
        np.testing.assert_array_equal(ours.read(group)["maps"], theirs.read(group)["maps"])
    assert sorted(indexed) == ["000.tar", "001.tar", "002.tar"]

    assert run(source, store, client).images == 0  # with the store's columns
    assert export(store, tmp_path / "out", "cutouts").written == 12
    assert (tmp_path / "out/a/a-p0x.png").exists()
    assert main(["report", str(store), str(tmp_path / "report.html")]) == 0
    assert cd.search_store(store, ours.ids[0], 1, box=(0, 0, 90, 90))
    assert len(indexed) == 3

    more = shards.write_tars(make_photos(tmp_path / "more", {"b": 3, "z": 2}), tmp_path / "new")
    (more / "000.tar").rename(source / "003.tar")
    summary = run(source, store, client)
    assert (summary.groups, summary.groups_unchanged, indexed[3:]) == (2, 4, ["003.tar"])


@pytest.mark.parametrize("was_whole", [False, True])
def test_a_shard_that_is_cut_short_loses_only_its_missing_members(
    photos, store, client, tmp_path, was_whole
):
    source = shards.write_tars(photos, tmp_path / "shards")
    if was_whole:
        run(source, store, client, columns=LISTING)
    with tarfile.open(file := source / "001.tar") as archive:
        images = [member for member in archive if not member.name.endswith((".json", ".txt"))]
    whole = file.read_bytes()
    file.write_bytes(whole[: images[3].offset_data + 10])
    summary = run(source, store, client, columns=LISTING, prune=True)
    (error,) = summary.listing_errors
    assert (summary.exit_status, error["folder"]) == (3, "001.tar")
    named = {image.name for image in images if image.name in error["cause"]}
    assert named == {image.name for image in images[3 : 5 if was_whole else 4]}
    assert len(cd.open_store(store)) == (12 if was_whole else 10)
    file.write_bytes(whole)
    assert (run(source, store, client).exit_status, len(cd.open_store(store))) == (0, 12)


def test_parquet_on_s3_into_a_store_and_an_export_there(
    photos, client, undisturbed, tmp_path, s3_bucket
):
    system, root = resolve(s3_bucket)
    system.put(
        str(shards.write_hugging_face(photos, tmp_path / "set")), f"{root}/set", recursive=True
    )
    wanted = {"folder": f"{s3_bucket}/masks", "what": "masks"}
    summary = run(f"{s3_bucket}/set/data/*.parquet", f"{s3_bucket}/out", client, export=wanted)
    assert (summary.exit_status, len(system.glob(f"{root}/masks/*/*.png"))) == (0, 12)
    assert_same(f"{s3_bucket}/out", undisturbed(photos))
    assert export(f"{s3_bucket}/out", f"{s3_bucket}/masks", "masks").unchanged == 12
    with pytest.raises(cd.CosalError, match="is one of cosal's masks"):
        export(f"{s3_bucket}/out", f"{s3_bucket}/masks", "maps")


def test_tables_in_memory(photos, store, client, undisturbed, tmp_path, monkeypatch):
    paths = sorted(photos.glob("*/*"))
    frame = pd.DataFrame(
        {"file": [p.relative_to(photos) for p in paths], "class": [p.parent.name for p in paths]}
    )
    monkeypatch.chdir(photos)
    run(frame, store, client)
    assert run(frame, store, client).images == 0
    assert_same(store, expected := undisturbed(photos))
    monkeypatch.chdir(tmp_path)
    assert export(store, "out", "cutouts").written == 12

    run(table := shards.image_table(photos), "held.zarr", client)
    assert_same("held.zarr", expected)
    with pytest.raises(cd.CosalError, match="table in memory"):
        export("held.zarr", "held", "cutouts")
    assert export("held.zarr", "held", "cutouts", source=table).written == 12


def test_workers_take_over_a_long_listing(
    store, client, undisturbed, tmp_path, monkeypatch, indexed
):
    photos = make_photos(tmp_path / "many", {f"g{number:02}": 1 for number in range(24)})
    expected, shares, list_share = undisturbed(photos), [], listing.list_share
    scan = folder._Folders._scan
    monkeypatch.setattr(folder._Folders, "_scan", lambda *both: time.sleep(0.05) or scan(*both))
    monkeypatch.setattr(folder, "SHARE_SECONDS", 0.02)
    monkeypatch.setattr(compute, "SIZING_SECONDS", 0)
    monkeypatch.setattr(listing, "list_share", lambda *all: shares.append(1) or list_share(*all))
    (photos / "g23/notes.doc").touch()
    summary = run(photos, store, client)
    assert shares and (summary.groups_new, summary.left_out) == (24, {".doc": 1})
    assert_same(store, expected)
    assert run(photos, store, client).images_unchanged == 24


def test_the_command_takes_columns(photos, store, tmp_path, capsys):
    source = shards.write_tars(photos, tmp_path / "shards")
    assert main(["run", str(source), str(store), "--method=fused", "--column", "group=kind"]) == 1
    assert re.search("no 'kind' column; those found are: .*listing", capsys.readouterr().err)
    assert not store.exists()
    assert main(["run", str(source), str(store), "--column", "group"]) == 2

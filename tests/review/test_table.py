"""A row for each image, and misfiled photos."""

import csv
import shutil

import numpy as np
import pyarrow.parquet
import pytest
from scipy import ndimage

import cosal_dask as cd
from cosal_dask.analysis.facts import NAMES, facts_of
from cosal_dask.cli import main
from cosal_dask.export import export
from cosal_dask.report.page import write_report
from cosal_dask.store import table as tables
from tests.store.make_format_1 import FOLDER


def test_the_facts_of_a_known_result():
    masks = np.zeros((2, 100, 100), np.uint8)
    masks[0, 10:30, 20:40] = masks[0, 60:80, 70:90] = 1
    maps = np.where(masks, 255, 0).astype(np.uint8)
    maps[0, 90:, :50] = 102
    found = facts_of(maps, masks, np.float32([1, 0.25]), np.int32([[200, 400], [7, 9]]))
    # The 800 marked pixels are sure, and 200 of the 500 doubtful ones are expected to be missed.
    expected = [400, 200, 1, (800 / 1000 * 800 / 1300) ** 0.5, 6400, 80, 20, 280, 140, 2]
    assert found[0].tolist() == pytest.approx(expected)
    assert found[1].tolist() == [9, 7, 0.25, *[0] * 7]


def test_the_table_agrees_with_the_masks_and_names_stay_text(job, tmp_path):
    job()
    store = cd.open_store(tmp_path / "store")
    rows = store.table().to_pylist()
    assert [row["id"] for row in rows] == store.ids
    for row in rows:
        mask = store.mask(row["id"])
        down, across = ndimage.find_objects(1 * mask)[0]
        box = across.start, down.start, across.stop - across.start, down.stop - down.start
        assert [row[name] for name in NAMES[5:9]] == pytest.approx(box, abs=2)
        assert (row["height"], row["width"]) == mask.shape
        assert row["area"] == pytest.approx(mask.sum(), rel=0.02)
    for name in 2 * ("t.parquet", "t.csv"):
        assert main(["table", str(tmp_path / "store"), str(tmp_path / name)]) == 0
    assert pyarrow.parquet.read_table(tmp_path / "t.parquet").to_pylist() == rows
    with (tmp_path / "t.csv").open(encoding="utf-8") as file:
        assert [row["group"] for row in csv.DictReader(file)] == ["'=both"] * 3 + ["badge"] * 2
    (tmp_path / "t.csv").write_text("path,group\n")
    assert main(["table", str(tmp_path / "store"), str(tmp_path / "t.csv")]) == 1
    assert main(["table", str(tmp_path / "store"), str(tmp_path / "t.xlsx")]) == 2
    export(store, tmp_path / "out", "coco")
    assert f'"score": {round(rows[0]["quality"], 4)}' in (tmp_path / "out/coco.json").read_text()


def test_a_store_of_the_first_release_has_nulls_for_what_it_lacks():
    store = cd.open_store(FOLDER / "store")
    for row, id in zip(store.table().to_pylist(), store.ids, strict=True):
        assert (row.pop("height"), row.pop("width")) == store.size(id)
        assert (row.pop("id"), row.pop("presence")) == (id, store.presence(id))
        assert [row.pop("group")] == store.groups_of(id)
        assert set(row.values()) == {None}


def test_a_misfiled_photo_gets_its_group(collection, client, tmp_path, monkeypatch):
    photos = shutil.copytree(collection / "photos", tmp_path / "photos")
    (photos / "dahlia/1.jpg").rename(photos / "espresso/lost.jpg")
    cd.run(photos, location := tmp_path / "store", client=client, progress=False)

    def suggested():
        rows = cd.open_store(location).table().to_pylist()
        return {row["id"]: row["suggested_group"] for row in rows if row["suggested_group"]}

    assert suggested() == {"espresso/lost.jpg": "dahlia"}
    write_report(location, tmp_path / "r.html")
    assert "may belong in dahlia, not espresso" in (tmp_path / "r.html").read_text()
    monkeypatch.setattr(tables, "MOST_SEARCHED", 10)
    assert suggested() == {}
    assert "needs `cosal distances`" in write_report(location, tmp_path / "r.html").notes[0]
    cd.update_distances(location, progress=False)
    assert suggested() == {"espresso/lost.jpg": "dahlia"}

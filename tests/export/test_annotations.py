"""Instances, polygons and YOLO, as another library reads them back."""

import json

import numpy as np
import pytest
import supervision

from cosal_dask import CosalError
from cosal_dask.export import export
from tests.io.pictures import listing
from tests.known_stores import known_store, photo, save, star

LEFT, RIGHT = np.zeros((2, 200, 500), bool)
LEFT[:, :200], RIGHT[40:160, 320:440] = star((200, 200)), True
RIGHT[80:120, 360:400] = False  # a hole
RIGHT[:, 334:338] = False  # and something thin before it


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.fixture
def store(tmp_path):
    save(tmp_path / "photos/two.png", photo(LEFT | RIGHT))
    save(tmp_path / "photos/more/none.png", photo(LEFT & False))
    rows = [("two.png", "no"), ("two.png", "007: é"), ("more/none.png", "no")]
    lines = [json.dumps({"path": path, "group": group}) for path, group in rows]
    (tmp_path / "photos/m.jsonl").write_text("\n".join(lines))
    return known_store(tmp_path / "photos/m.jsonl", tmp_path / "store")


@pytest.mark.parametrize("instances", [False, True])
@pytest.mark.parametrize("what", ["yolo", "coco", "coco polygons"])
def test_supervision_reads_them_back(store, tmp_path, what, instances):
    out = tmp_path / "out"
    done = export(store, out, what[:4], instances=instances, polygons="poly" in what)
    assert (done.written, done.empty) == (3, 1)
    if what == "yolo":
        places = out / "images", out / "labels", out / "data.yaml"
        data = supervision.DetectionDataset.from_yolo(*map(str, places), force_masks=True)
    else:
        places = tmp_path / "photos", out / "coco.json"
        data = supervision.DetectionDataset.from_coco(*map(str, places), force_masks=True)
    assert data.classes == ["007: é", "no"]
    (_, _, none), (_, image, found) = sorted(data, key=lambda each: each[0])
    expected = [LEFT, RIGHT] if instances else [LEFT | RIGHT]
    assert (len(none), image.shape) == (0, (200, 500, 3))
    assert sorted(found.class_id) == sorted([0, 1] * len(expected))
    for truth in expected:
        assert sum(iou(np.asarray(mask), truth) > 0.93 for mask in found.mask) == 2


def test_yolo_never_takes_a_users_labels_and_is_no_input(store, tmp_path):
    (tmp_path / "out/labels").mkdir(parents=True)
    (tmp_path / "out/labels/two.txt").write_text("mine")
    with pytest.raises(CosalError, match=r"labels/two\.txt exists and cosal did not write it"):
        export(store, tmp_path / "out", "yolo")
    before = listing(tmp_path / "photos")
    export(store, tmp_path / "photos/set", "yolo")
    assert listing(tmp_path / "photos") == before

"""An old mask is never put on a new picture, and a copy is no new picture."""

import os
import shutil

import numpy as np
import pytest
from PIL import Image

import cosal_dask as cd
from cosal_dask.export import export
from cosal_dask.io.images.picture import Picture
from cosal_dask.report.page import write_report
from tests.io.pictures import disc, linear_profile
from tests.known_stores import known_store, photo, save, star
from tests.pipeline.photos import add_photo, make_photos
from tests.store.make_format_1 import FOLDER

CHANGED = "the image has changed since the run; run again first"


@pytest.fixture
def store(tmp_path):
    for number in range(3):
        save(tmp_path / f"photos/{number}.png", photo(star(turn=number)))
    save(tmp_path / "photos/none.png", photo(np.zeros((150, 200), bool)))
    return known_store(tmp_path / "photos", tmp_path / "store")


def replace(path, pixels):
    """Even its time stays."""
    before = path.stat()
    save(path, pixels)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("what", ["masks", "cutouts", "coco"])
@pytest.mark.parametrize("id", ["0.png", "none.png"])
def test_export_leaves_out_a_new_picture_of_the_same_size(tmp_path, store, what, id):
    replace(tmp_path / "photos" / id, np.roll(photo(star()), 2, axis=1))
    done = export(store, tmp_path / "out", what)
    assert (done.written, done.skipped) == (3, {id: CHANGED})


def test_report_and_learn_leave_out_a_new_picture_of_the_same_size(tmp_path, store):
    replace(tmp_path / "photos/0.png", photo(star(turn=3)))
    [note] = write_report(store, tmp_path / "report.html").notes
    assert note.startswith("1 of the photos") and "changed" in note
    with pytest.raises(cd.CosalError, match=rf"0\.png: {CHANGED}"):
        cd.learn(store)
    skipped = []
    assert cd.learn(store, skipped=skipped).images == 2
    assert [(skip.id, skip.cause) for skip in skipped] == [("0.png", CHANGED)]


def test_a_copied_source_is_unchanged(tmp_path, store):
    copy = shutil.copytree(tmp_path / "photos", tmp_path / "copy", copy_function=shutil.copyfile)
    assert export(store, tmp_path / "out", "cutouts", source=copy).written == 4
    assert write_report(store, tmp_path / "report.html", source=copy).notes == []
    assert cd.learn(store, source=copy).images == 3


def test_a_fine_pattern_is_not_taken_for_a_change(tmp_path):
    (tmp_path / "photos").mkdir()
    stripes = np.tile((np.arange(509) % 2 * 255).astype(np.uint8), (300, 1))
    Image.fromarray(stripes).save(tmp_path / "photos/a.jpg", quality=98)
    store = known_store(tmp_path / "photos", tmp_path / "store")
    assert export(store, tmp_path / "out", "cutouts").written == 1


def test_a_store_of_format_1_knows_its_pictures(tmp_path):
    photos = make_photos(tmp_path / "photos", {"ants": 2, "bees é": 2})
    add_photo(photos / "bees é/new.png")
    assert export(FOLDER / "store", tmp_path / "out", "cutouts", source=photos).written == 5
    add_photo(photos / "bees é/new.png", seed=1)
    done = export(FOLDER / "store", tmp_path / "out", "cutouts", source=photos, rebuild=True)
    assert done.skipped == {"bees é/new.png": CHANGED}


@pytest.mark.parametrize("is_old", [False, True])
def test_profiles_and_backdrops_are_no_change_to_any_store(tmp_path, monkeypatch, is_old):
    save(tmp_path / "photos/light.png", disc((255, 240, 240, 255), (0, 0, 0, 0)))
    Image.fromarray(photo(star())).save(tmp_path / "photos/wide.jpg", icc_profile=linear_profile())
    with monkeypatch.context() as patch:
        if is_old:
            patch.setattr(Picture, "rgb", lambda picture, side: picture.flat(side, [255]))
        store = known_store(tmp_path / "photos", tmp_path / "store")
    assert export(store, tmp_path / "out", "cutouts").written == 2
    assert write_report(store, tmp_path / "report.html").notes == []

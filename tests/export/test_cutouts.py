"""Cutouts that a shop can publish."""

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from cosal_dask.cli import main
from cosal_dask.export import export, sam
from cosal_dask.export.matting import matted, tidied
from tests.known_stores import known_store, photo, save, star

OBJECT, GREEN = np.array([200, 30, 30]), np.array([20, 180, 40])


@pytest.mark.parametrize(("size", "softness"), [((160, 200), 1.2), ((1500, 2600), 2)])
def test_a_soft_edge_gets_its_alpha_and_loses_the_backgrounds_colour(size, softness):
    alpha = cv2.GaussianBlur(star(size).astype(np.float32), (0, 0), softness)[..., None]
    image = np.rint(alpha * OBJECT + (1 - alpha) * GREEN).astype(np.uint8)
    found = matted(image, np.roll(alpha[..., 0] > 0.5, 1, 0).astype(np.uint8))
    rim = (alpha[..., 0] > 0.1) & (alpha[..., 0] < 0.9)
    assert np.abs(found[..., 3] / 255 - alpha[..., 0])[rim].mean() < 0.06
    assert np.abs(found[rim][:, :3] - OBJECT).mean() < 6
    assert not found[found[..., 3] == 0].any()


def test_an_edge_that_colour_cannot_see_stays_where_the_mask_has_it():
    mask = star((200, 200))
    noise = np.random.default_rng(0).integers(90, 130, (200, 200, 3), np.uint8)
    assert ((matted(noise, mask.astype(np.uint8))[..., 3] > 127) != mask).mean() < 0.002


def test_specks_and_pinholes_go_but_a_handles_hole_and_a_second_object_stay():
    clean = np.zeros((300, 400), bool)
    clean[50:250, 50:250], clean[100:140, 100:140], clean[20:60, 330:370] = True, False, True
    dirty = clean.copy()
    dirty[200:204, 200:204], dirty[280:286, 300:306], dirty[118:121, 118:121] = False, True, True
    dirty[282, 302] = False
    np.testing.assert_array_equal(tidied(dirty), clean)
    assert not tidied(np.zeros((5, 5), bool)).any()


def test_a_shops_square_on_white(tmp_path):
    save(tmp_path / "photos/a.png", photo(truth := star((200, 400))))
    save(tmp_path / "photos/none.png", photo(truth & False))
    known_store(tmp_path / "photos", tmp_path / "store")
    command = ["export", str(tmp_path / "store"), str(tmp_path / "out"), "--what", "cutouts"]
    assert main([*command, "--background", "white", "--pad", "0.1"]) == 0
    picture = np.asarray(Image.open(tmp_path / "out/a.png"))
    side, (rows, columns) = len(picture), ndimage.find_objects(1 * (picture[..., 1] < 99))[0]
    assert picture.shape == (side, side, 3)
    assert {tuple(colour) for colour in picture.reshape(-1, 3)} == {(255,) * 3, (230, 30, 30)}
    assert (columns.start / side, columns.stop / side) == pytest.approx((0.1, 0.9), abs=0.01)
    assert abs(rows.start + rows.stop - side) <= 1
    assert main([*command, "--background", "#102030"]) == 0
    assert Image.open(tmp_path / "out/a.png").getpixel((399, 0)) == (16, 32, 48)
    for wrong in (["--pad=0.5"], ["--background=whiteish"], ["--pad=0", "--what=masks"]):
        assert main([*command, *wrong]) == 2


def test_sam_mends_a_rough_mask(tmp_path):
    truth = star((300, 400))
    pixels = photo(truth)
    bite = np.hypot(*(np.indices(truth.shape) - [[[150]], [[290]]])) < 35
    pixels[truth & bite] = (120, 25, 25)  # too dark for the known store's masks
    save(tmp_path / "photos/a.png", pixels)
    store = known_store(tmp_path / "photos", tmp_path / "store")
    assert store.mask("a.png")[truth & bite].mean() < 0.1
    export(store, tmp_path / "out", "masks", refine="sam")
    found = np.asarray(Image.open(tmp_path / "out/a.png")) > 0
    assert (found & truth).sum() / (found | truth).sum() > 0.9


def test_our_mask_is_kept_where_sam_answers_about_another_object(tmp_path, monkeypatch):
    truth = np.hstack([star((256, 128)), star((256, 128))])
    save(tmp_path / "photos/a.png", photo(truth))
    store, left = known_store(tmp_path / "photos", tmp_path / "store"), np.arange(256) < 128
    grown = ndimage.binary_dilation(truth, iterations=2) & left
    answers = np.where([grown, truth | True, truth & False], 9, -9).astype(np.float32)
    monkeypatch.setattr(sam, "_ask", lambda image, boxes, points: [answers] * len(boxes))
    for what in ("masks", "maps"):
        export(store, tmp_path / what, what, refine="sam")
        found = np.asarray(Image.open(tmp_path / what / "a.png")) > 127
        np.testing.assert_array_equal(found, np.where(left, grown, truth))


def test_a_busy_background_leaves_no_specks_in_the_rim():
    mask, random = star((200, 200)), np.random.default_rng(0)
    grass = np.uint8(random.uniform(0, 1, (200, 200, 1)) ** 2 * [170, 220, 150])
    alpha = matted(np.where(mask[..., None], np.uint8(245), grass), mask.astype(np.uint8))[..., 3]
    assert (alpha[~ndimage.binary_dilation(mask, iterations=2)] > 25).mean() < 0.001

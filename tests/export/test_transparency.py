"""An image's own transparency bounds whatever is made of it."""

import numpy as np
import pytest
from PIL import Image

import cosal_dask as cd
from cosal_dask.export import export
from cosal_dask.learning import predict
from tests.io.pictures import DISC, disc
from tests.known_stores import save
from tests.pipeline.conftest import client  # noqa: F401
from tests.pipeline.photos import run

Y, X = np.indices(DISC.shape)
HOLES = DISC & (((Y % 8 < 2) & (X % 8 < 2)) | (np.hypot(Y - 80, X - 100) < 5))
MESH = disc((220, 170, 60, 255), (40, 60, 90, 0))
MESH[HOLES, 3] = 0
GLASS = disc((20, 60, 200, 160), (0, 0, 0, 0))
IMAGES = {
    "white": disc((255, 255, 255, 255), (255, 255, 255, 0)),
    "black": disc((0, 0, 0, 255), (0, 0, 0, 0)),
    "mesh": MESH,
    "glass": GLASS,
}


@pytest.fixture(scope="module")
def home(tmp_path_factory, client):  # noqa: F811
    folder = tmp_path_factory.mktemp("transparency")
    for name, pixels in IMAGES.items():
        save(folder / f"photos/{name}/a.png", pixels)
    run(folder / "photos", folder / "store", client, "fused")
    return folder


def check_mask(mask, name):
    visible = IMAGES[name][..., 3] > 0
    assert not mask[~visible].any()
    assert mask[visible].mean() > 0.95


@pytest.mark.parametrize("name", IMAGES)
def test_detect_finds_the_object_and_nothing_transparent(home, name):
    for image in (home / f"photos/{name}/a.png", IMAGES[name], Image.fromarray(IMAGES[name])):
        result = cd.detect([image])
        check_mask(result.masks[0], name)
        assert not result.maps[0][IMAGES[name][..., 3] == 0].any()


def test_a_stored_mask_leaves_out_the_holes_that_its_size_can_show(home):
    store = cd.open_store(home / "store")
    assert not store.mask("mesh/a.png")[78:83, 98:103].any()
    assert not store.map("mesh/a.png")[79:82, 99:102].any()
    assert store.mask("white/a.png")[DISC].mean() > 0.95


@pytest.mark.parametrize("snap", [True, False])
def test_cutouts_keep_their_images_own_colours_and_alpha(home, tmp_path, snap):
    assert export(home / "store", tmp_path, "cutouts", snap=snap).empty == 0
    for name, pixels in IMAGES.items():
        cutout = np.asarray(Image.open(tmp_path / name / "a.png"))
        check_mask(inside := cutout[..., 3] > 0, name)
        assert np.array_equal(cutout, pixels * inside[..., None])


def test_exported_and_predicted_masks_hold_nothing_transparent(home, tmp_path):
    export(home / "store", tmp_path / "stored", "masks")
    for name in IMAGES:
        check_mask(np.asarray(Image.open(tmp_path / f"stored/{name}/a.png")) > 0, name)
    model = cd.learn(home / "store", "mesh")
    predict(model, home / "photos/mesh", tmp_path / "new", "masks")
    check_mask(np.asarray(Image.open(tmp_path / "new/a.png")) > 0, "mesh")
    check_mask(model.predict(MESH) > 0.5, "mesh")

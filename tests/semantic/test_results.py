"""What the semantic method finds, with the real small model."""

import json
import shutil

import cv2
import numpy as np
import pytest
from skimage import data

import cosal_dask as cd
from cosal_dask.cli import main
from cosal_dask.io.images.picture import Picture
from cosal_dask.store.originals import check_unchanged
from tests.pipeline.conftest import client  # noqa: F401

PLAIN = [0, 2, 3]  # the demo's pictures without a decoy


def detect(images, **settings):
    return cd.detect(list(images), device="cpu", **settings)


def iou(found, truth):
    return (found & truth).sum() / (found | truth).sum()


def assert_close(first, second):
    """The tolerance that the manual states."""
    assert np.abs(first["maps"] / 255 - second["maps"] / 255).mean() < 0.002
    assert (first["masks"] != second["masks"]).mean() < 0.002
    for name in ("presence", "token", "attended_token", "object_token"):
        np.testing.assert_allclose(first[name], second[name], atol=0.01, err_msg=name)


@pytest.fixture(scope="module")
def with_stranger(scenes, analyser):
    images = np.concatenate([scenes["espresso"][0][PLAIN], scenes["dahlia"][0][:1]])
    return images, analyser.analyse([images])[0]


def test_finds_the_common_object(scenes, with_stranger):
    found = with_stranger[1]
    assert iou(found["masks"][:3] > 0, scenes["espresso"][1][PLAIN]) > 0.85
    for name in ("token", "attended_token", "object_token"):
        np.testing.assert_allclose(np.linalg.norm(found[name], axis=1), 1, atol=0.01)


def test_a_stranger_is_absent(with_stranger):
    found = with_stranger[1]
    assert found["presence"][3] < 0.5 < found["presence"][:3].min()
    assert not found["masks"][3].any() and found["maps"][3].max() < 64


def test_the_group_picks_the_object(scenes):
    both = scenes["badge"][0][2].copy()
    both[:], places = np.median(both, axis=(0, 1)), {}
    for name, columns in (("dahlia", slice(0, 112)), ("espresso", slice(112, 224))):
        image, mask = (stack[0][::2, ::2] for stack in scenes[name])
        places[name] = np.zeros((224, 224), bool)
        places[name][56:168, columns] = mask
        both[places[name]] = image[mask]
    for name, place in places.items():
        found = detect([both, scenes[name][0][3]]).maps[0]
        rival = (places["dahlia"] | places["espresso"]) & ~place
        assert found[place].mean() > max(0.9, found[rival].mean() + 0.25)


def test_an_object_of_unlike_parts_stays_whole(scenes):
    images, truth = (stack[[0, 4, 5]] for stack in scenes["badge"])
    assert np.array(detect(images).masks)[truth].mean() > 0.95


def test_colour_does_not_decide(scenes):
    images, truth = (stack[PLAIN[:2]] for stack in scenes["espresso"])
    images[1] = images[1, ..., ::-1]
    assert iou(np.array(detect(images).masks), truth) > 0.85


def test_a_lone_image_and_its_copies_get_its_salient_object(scenes):
    image, truth = (stack[0] for stack in scenes["dahlia"])
    alone, copies = detect([image]), detect([image] * 3)
    assert iou(alone.masks[0], truth) > 0.85
    assert copies.presence.tolist() == [1, 1, 1]
    np.testing.assert_array_equal(copies.maps, alone.maps * 3)


def test_flat_images_have_no_object_and_no_vote(scenes):
    image, truth = (stack[0] for stack in scenes["dahlia"])
    flat = np.full((40, 60, 3), 90, np.uint8)
    result = detect([image, flat, image[:1, :1]])
    assert result.presence.tolist() == [1, 0, 0]
    assert iou(result.masks[0], truth) > 0.85
    only = detect([flat])
    assert not any(values.any() for values in (*result.maps[1:], *only.maps, *only.masks))
    assert np.isfinite(result.distances).all() and np.isfinite(only.arrays["object_token"]).all()


def test_no_object_is_made_up_among_bare_walls():
    random = np.random.default_rng(0)
    walls = [random.normal(grey, 4, (224, 224, 3)).astype(np.uint8) for grey in (120, 170)]
    result = detect(walls)
    assert result.presence.max() < 0.5 and not np.any(result.masks)


def test_odd_pictures_give_valid_results():
    noise = np.random.default_rng(0).integers(0, 256, (90, 90, 3), np.uint8)
    result = detect([noise, np.tile(data.coins()[::8, ::8], (1, 20))])
    for values in (*result.maps, result.presence):
        assert values.min() >= 0 and values.max() <= 1
    assert np.isfinite(result.distances).all()


def test_order_and_other_groups_do_not_matter(scenes, analyser, with_stranger):
    images, expected = with_stranger
    found = analyser.analyse([scenes["badge"][0][:1], images[::-1]])[1]
    assert_close({name: values[::-1] for name, values in found.items()}, expected)


def test_chunks_agree_with_the_whole_group_and_share_its_references(
    analyser, with_stranger, monkeypatch
):
    images, expected = with_stranger
    seen = []
    backbone = analyser.method.backbone
    with monkeypatch.context() as patch:
        patch.setattr(analyser.method, "backbone", lambda x: seen.append(len(x)) or backbone(x))
        chunks = [analyser.analyse([part], None, images)[0] for part in (images[:1], images[1:])]
    assert_close({name: np.concatenate([c[name] for c in chunks]) for name in expected}, expected)
    assert sum(seen) == 2 * len(images)


def test_cosal_run(collection, tmp_path, capsys):
    shutil.copytree(collection / "photos/espresso", tmp_path / "photos/espresso")
    for path in sorted((tmp_path / "photos/espresso").iterdir())[3:]:
        path.unlink()
    command = ["run", f"{tmp_path}/photos", f"{tmp_path}/out.zarr"]
    for computed in (3, 0):
        assert main([*command, "--device", "cpu", "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["images"] == computed
    store = cd.open_store(tmp_path / "out.zarr")
    assert store.settings.method == "semantic"
    expected = detect(tmp_path / "photos" / id for id in store.ids)
    assert_close(store.read("espresso", list(expected.arrays)), expected.arrays)
    assert store.map(store.ids[0]).shape == (360, 480)


@pytest.mark.parametrize(("size", "side"), [(112, 112), (150, 140), (448, 448)])
def test_any_working_size_finds_the_object(scenes, size, side):
    images, truth = (stack[PLAIN] for stack in scenes["espresso"])
    result = detect(images, size=size)
    assert result.arrays["maps"].shape == (3, side, side)
    assert iou(np.array(result.masks), truth) > 0.8
    thumbnail = result.arrays["thumbnails"][0]
    check_unchanged(Picture(images[0], (224, 224)), None, (224, 224), thumbnail, side)
    counts = result.arrays["foreground"].sum(1) + result.arrays["background"].sum(1)
    assert set(counts.tolist()) <= {128**2, 224**2}


@pytest.mark.parametrize(
    "settings", [{"size": 111}, {"size": 449}, {"method": "fused", "size": 336}]
)
def test_a_size_that_cannot_be_had_is_refused(settings):
    with pytest.raises(cd.CosalError, match="size"):
        detect([np.zeros((8, 8, 3), np.uint8)], **settings)


def test_a_picture_on_a_surface_is_whole():
    corners, scenes, truths = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]]), [], []
    picture = cv2.cvtColor(cv2.resize(data.rocket(), (256, 256)), cv2.COLOR_RGB2RGBA)
    for seed, surface in enumerate((data.gravel(), data.grass())):
        seen = 50 + 130 * corners + np.random.default_rng(seed).normal(0, 9, (4, 2))
        warp = cv2.getPerspectiveTransform(256 * corners, np.float32(seen))
        drawn = cv2.warpPerspective(picture, warp, (224, 224))
        truths.append(drawn[..., 3] > 127)
        scenes.append(np.where(truths[-1][..., None], drawn[..., :3], surface[:224, :224, None]))
    assert iou(np.array(detect(scenes).masks), np.array(truths)) > 0.9
    assert iou(detect(scenes[:1]).masks[0], truths[0]) > 0.9


def test_a_learned_model_goes_by_what_the_object_is(collection, scenes, client, tmp_path):  # noqa: F811
    cd.run(collection / "photos/espresso", tmp_path / "store", client=client, progress=False)
    cd.learn(tmp_path / "store").save(tmp_path / "model.json")
    model, (images, truth) = cd.load_model(tmp_path / "model.json"), scenes["espresso"]
    assert iou(model.predict(images[0, ..., ::-1]) > 0.5, truth[0]) > 0.8
    assert (model.predict(scenes["dahlia"][0][0]) > 0.5).mean() < 0.02

"""The papers' methods as users meet them."""

import numpy as np
import pytest
from PIL import Image
from skimage import data

import cosal_dask as cd
from cosal_dask.analysis import references as chunking
from cosal_dask.analysis.analyser import Analyser
from cosal_dask.analysis.synthetic import disc_scenes
from cosal_dask.kernels.cpu import CpuBackend

every_method = pytest.mark.parametrize("method", ["single", "cluster", "simrank", "fused"])
RED, YELLOW = (215, 40, 35), (240, 220, 40)


def overlap(found, truth):
    return (found & truth).sum() / (found | truth).sum()


def assert_same(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


@every_method
def test_finds_the_object(method):
    images, truth = disc_scenes(4, 160)
    result = cd.detect(list(images[:, 10:]), method=method)
    assert {(m.shape, m.dtype.name) for m in result.maps} == {((150, 160), "float32")}
    assert overlap(np.array(result.masks), truth[:, 10:]) > 0.8
    assert result.distances.shape == (4, 4)


@pytest.mark.parametrize(
    "settings",
    [{"method": "fused"}, {"method": "simrank"}, {"method": "simrank", "simrank_prior": False}],
)
def test_a_map_follows_the_partner(settings):
    y, x = np.indices((128, 128))
    left, right = (np.hypot(y - 64, x - at) < 20 for at in (40, 88))
    both = np.full((128, 128, 3), 106)
    both[left], both[right] = RED, YELLOW
    both = np.random.default_rng(0).normal(both, 4).clip(0, 255).astype(np.uint8)
    for colour, shared, other in ((RED, left, right), (YELLOW, right, left)):
        found = cd.detect([both, disc_scenes(1, colour=colour)[0][0]], **settings).maps[0]
        assert found[shared].mean() > found[other].mean() + 0.2


def test_a_shared_background_is_not_taken_for_the_object_of_an_unlike_pair():
    scenes = [disc_scenes(1, colour=colour) for colour in (RED, YELLOW)]
    masks = cd.detect([images[0] for images, _ in scenes], "fused").masks
    assert overlap(np.array(masks), np.array([truth[0] for _, truth in scenes])) > 0.9


def test_presence_is_low_without_the_object():
    stranger = disc_scenes(1, seed=9, colour=YELLOW)[0][0]
    presence = cd.detect([*disc_scenes(4)[0], stranger], "fused").presence
    assert presence[4] < 0.3 < 0.6 < presence[:4].min()
    assert cd.detect([stranger], "fused").presence[0] == 1


@every_method
def test_awkward_groups_give_valid_results(method):
    photo, random = disc_scenes(1)[0][0], np.random.default_rng(0)
    flat, noise = (
        np.full((40, 40, 3), 90, np.uint8),
        random.integers(0, 256, (128, 128, 3), np.uint8),
    )
    panorama = np.tile(photo[::2, ::2], (1, 20, 1))
    for group in (
        [photo],
        [photo] * 3,
        [flat],
        [flat, flat * 0, photo],
        [photo[:1, :1], panorama, noise],
    ):
        with np.errstate(divide="raise", invalid="raise", over="raise"):
            result = cd.detect(group, method=method)
        assert [m.shape for m in result.masks] == [image.shape[:2] for image in group]
        for values in (*result.maps, result.presence):
            assert values.min() >= 0 and values.max() <= 1
        assert np.isfinite(result.distances).all()


@every_method
def test_a_flat_image_has_no_object(method):
    flat = np.full((64, 64, 3), 90, np.uint8)
    assert not cd.detect([flat], method=method).masks[0].any()
    assert not cd.detect([flat, *disc_scenes(2)[0]], method=method).masks[0].any()


@every_method
def test_identical_images_get_identical_results(method):
    images = disc_scenes(4)[0]
    arrays = cd.detect([*images, images[0]], method=method).arrays
    assert_same(*({name: array[i] for name, array in arrays.items()} for i in (0, 4)))


@every_method
def test_bytes_do_not_depend_on_batch_or_order(method):
    groups = [disc_scenes(count, seed=count)[0] for count in (1, 2, 5, 3)]
    settings, small = cd.Settings(method=method), CpuBackend()
    small.batch_bytes = 1
    for group, expected in zip(groups, Analyser(settings).analyse(groups), strict=True):
        found = Analyser(settings, backend=small).analyse([group[::-1]])[0]
        assert_same({name: array[::-1] for name, array in found.items()}, expected)


@pytest.mark.parametrize("method", ["cluster", "fused"])
def test_a_large_group_does_not_depend_on_its_chunks(method, monkeypatch):
    images, truth = disc_scenes(11)
    monkeypatch.setattr(chunking, "SAMPLE", 4)
    results = []
    for chunk, step in ((5, 1), (8, -1)):
        monkeypatch.setattr(chunking, "CHUNK", chunk)
        arrays = cd.detect(images[::step], method=method).arrays
        results.append({name: array[::step] for name, array in arrays.items()})
    assert_same(*results)
    assert overlap(results[0]["masks"] > 0, truth) > 0.8


@pytest.mark.parametrize("references", [48, 12])
def test_noise_and_saving_again_hardly_move_the_masks(references, tmp_path, monkeypatch):
    monkeypatch.setattr(chunking, "SAMPLE", references)
    random, exif = np.random.default_rng(0), Image.Exif()
    exif[0x0112] = 6  # turn right to view
    scenes = data.astronaut(), data.coffee(), data.chelsea(), data.stereo_motorcycle()[0]
    photos = [s[y : y + 256, x : x + 256] for s in scenes for y in (0, 44) for x in (0, 90, 180)]
    for number, photo in enumerate(photos):
        turned = Image.fromarray(np.rot90(photo))
        turned.save(tmp_path / f"{number:02}.jpg", quality=95, subsampling=0, exif=exif)
    plain = cd.detect(photos, "fused")
    noisy = (plain.images + random.integers(-1, 2, plain.images.shape)).clip(0, 255)
    for copies in (noisy.astype(np.uint8), sorted(tmp_path.iterdir())):
        masks = cd.detect(copies, "fused").arrays["masks"]
        overlaps = list(map(overlap, plain.arrays["masks"], masks))
        assert np.mean(overlaps) > 0.96
        assert np.percentile(overlaps, 5) > 0.85


def test_paths_and_arrays_agree(tmp_path):
    images = disc_scenes(2, 200)[0]
    for index, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    assert_same(
        *(cd.detect(given, "fused").arrays for given in (sorted(tmp_path.iterdir()), images))
    )


@pytest.mark.parametrize(
    ("images", "settings", "message"),
    [
        ([], {}, "at least one"),
        ("photos", {}, "list of images"),
        (np.zeros((9, 9, 3), np.uint8), {}, "list of images"),
        (["missing.jpg"], {}, r"missing\.jpg"),
        ([], {"method": "best"}, "method='best'"),
        ([], {"smothness": 1}, "smothness"),
    ],
)
def test_wrong_calls_are_explained(images, settings, message):
    with pytest.raises(cd.CosalError, match=message):
        cd.detect(images, **settings)

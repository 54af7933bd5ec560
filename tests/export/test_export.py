import json
import shutil

import numpy as np
import pycocotools.mask
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageCms
from pycocotools.coco import COCO

from cosal_dask.cli import main
from cosal_dask.errors import CosalError
from cosal_dask.evaluation import evaluate
from cosal_dask.export import coco, export, snap_mask
from cosal_dask.io import outputs
from cosal_dask.io.images.scaling import scale_mask
from cosal_dask.io.naming import Names, mirrored
from tests.io.pictures import encoded, listing
from tests.known_stores import known_store, photo, save, star
from tests.pipeline.conftest import client  # noqa: F401
from tests.pipeline.photos import run

KINDS = ("maps", "masks", "cutouts")
TRUTH = {
    "g/a.png": star((300, 420)),
    "g/b é.png": star((260, 150), 1),
    "g/none.png": np.zeros((40, 50), bool),
    "top.png": star((60, 70), 2),
}


@pytest.fixture
def store(tmp_path):
    for id, mask in TRUTH.items():
        save(tmp_path / "photos" / id, photo(mask))
    return known_store(tmp_path / "photos", tmp_path / "store")


def cosal_export(tmp_path, *options):
    return main(["export", str(tmp_path / "store"), str(tmp_path / "out"), *map(str, options)])


def pictures(folder):
    paths = sorted(folder.rglob("*.png"))
    return {p.relative_to(folder).as_posix(): np.asarray(Image.open(p)) for p in paths}


def test_maps_need_no_source(tmp_path, store):
    shutil.rmtree(tmp_path / "photos")
    assert cosal_export(tmp_path) == 0
    written = pictures(tmp_path / "out")
    assert list(written) == list(TRUTH)
    for id, picture in written.items():
        assert np.abs(picture - store.map(id) * 255).max() <= 0.501


def test_masks_follow_the_images_edges(tmp_path, store):
    assert cosal_export(tmp_path, "--what", "masks") == 0
    written = pictures(tmp_path / "out")
    for id, truth in TRUTH.items():
        assert np.array_equal(written[id], truth * 255)
    assert (store.mask("g/a.png") != TRUTH["g/a.png"]).sum() > 300


def test_cutouts_hold_the_object_and_nothing_of_the_background(tmp_path, store):
    export(store, tmp_path / "out", "cutouts")
    written = pictures(tmp_path / "out")
    for id, truth in TRUTH.items():
        assert np.array_equal(written[id], truth[..., None] * (230, 30, 30, 255))


def test_cropped_cutouts_are_trimmed_and_empty_ones_are_counted(tmp_path, store, capsys):
    assert cosal_export(tmp_path, "--what", "cutouts", "--crop") == 0
    assert "cutouts of 4 images" in (message := capsys.readouterr().err)
    assert "1 show no object" in message
    written, truth = pictures(tmp_path / "out"), TRUTH["g/a.png"]
    assert np.array_equal(written["g/a.png"][..., 3] > 0, truth[truth.any(1)][:, truth.any(0)])
    assert written["g/none.png"].tolist() == [[[0, 0, 0, 0]]]
    assert cosal_export(tmp_path, "--what", "masks", "--crop") == 2


def test_a_phone_photos_cutout_is_upright_smooth_and_keeps_its_colour_profile(tmp_path):
    truth, exif = star((1500, 1100)), Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "Maker"
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    noise = np.random.default_rng(0).integers(0, 20, (*truth.shape, 3), np.uint8)
    (tmp_path / "photos").mkdir()
    stored = Image.fromarray(np.rot90(photo(truth) + noise))
    stored.save(tmp_path / "photos/IMG_0001.JPG", exif=exif, icc_profile=profile, quality=90)
    export(known_store(tmp_path / "photos", tmp_path / "store"), tmp_path / "out", "cutouts")
    with Image.open(tmp_path / "out/IMG_0001.png") as cutout:
        assert cutout.info["icc_profile"] == profile
        assert not cutout.getexif()
        assert ((np.asarray(cutout)[..., 3] > 127) != truth).mean() < 0.001


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_coco_is_read_by_pycocotools(tmp_path, store):
    for _ in range(2):
        assert cosal_export(tmp_path, "--what", "coco") == 0
    data = COCO(tmp_path / "out/coco.json")
    sizes = {image["file_name"]: (image["height"], image["width"]) for image in data.imgs.values()}
    assert sizes == {id: mask.shape for id, mask in TRUTH.items()}
    assert len(data.anns) == 3
    for annotation in data.anns.values():
        id = data.imgs[annotation["image_id"]]["file_name"]
        assert np.array_equal(data.annToMask(annotation), TRUTH[id])
        assert [data.cats[annotation["category_id"]]["name"]] == store.groups_of(id)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2)), st.sampled_from([1, 4, 70]))
def test_run_lengths_equal_pycocotools(cells, scale):
    mask = np.kron(cells, np.ones((scale, scale), bool))
    found = coco.describe_mask(mask)
    if not mask.any():
        assert found is None
        return
    expected = pycocotools.mask.encode(np.asfortranarray(mask, np.uint8))
    assert found["segmentation"] == {**expected, "counts": expected["counts"].decode()}
    assert found["area"] == mask.sum()
    assert found["bbox"] == pycocotools.mask.toBbox(expected).tolist()


@pytest.mark.parametrize("size", [(1, 1), (20, 900), (900, 20), (700, 513)])
def test_snapping_on_a_flat_image_keeps_the_mask(size):
    stored = star((128, 128)).astype(np.uint8)
    snapped = snap_mask(stored, np.full((*size, 3), 90, np.uint8))
    assert (snapped != scale_mask(stored, size)).mean() < 0.01


def test_a_moved_source_is_asked_for(tmp_path, store, capsys):
    (tmp_path / "photos").rename(tmp_path / "moved")
    assert cosal_export(tmp_path, "--what", "masks") == 1
    assert "--source" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
    assert cosal_export(tmp_path, "--what", "masks", "--source", tmp_path / "moved") == 0
    assert cosal_export(tmp_path, "--what", "masks", "--no-snap") == 0
    assert np.array_equal(pictures(tmp_path / "out")["g/a.png"] > 0, store.mask("g/a.png"))


def test_a_lost_or_changed_image_is_named_and_the_rest_is_written(tmp_path, store, capsys):
    (tmp_path / "photos/top.png").unlink()
    save(tmp_path / "photos/g/a.png", photo(star()))
    assert cosal_export(tmp_path, "--what", "cutouts") == 3
    errors = capsys.readouterr().err
    assert "top.png: cannot read: no such file" in errors
    assert "g/a.png: the image has changed size" in errors
    assert list(pictures(tmp_path / "out")) == ["g/b é.png", "g/none.png"]


def test_no_file_of_the_users_is_overwritten(tmp_path, store):
    (tmp_path / "photos/coco.json").write_text("{}")
    before = {path: path.read_bytes() for path in (tmp_path / "photos").rglob("*.*")}
    for what in ("maps", "coco"):
        with pytest.raises(CosalError, match="cosal did not write it"):
            export(store, tmp_path / "photos", what)
    assert {path: path.read_bytes() for path in (tmp_path / "photos").rglob("*.*")} == before


@pytest.mark.parametrize("folder", ["photos", "photos/out"])
def test_an_export_inside_the_source_is_not_input(tmp_path, folder):
    save(tmp_path / "photos/g/a.jpg", photo(star()))
    store = known_store(tmp_path / "photos", tmp_path / "photos/store")
    for _ in range(2):
        assert export(store, tmp_path / folder, "cutouts").written == 1
    assert pictures(tmp_path / folder)["g/a.png"].shape == (150, 200, 4)
    assert listing(tmp_path / "photos") == {"g": ["g/a.jpg"]}


def test_shared_stems_keep_their_extensions_across_the_pieces_of_a_huge_group(tmp_path):
    for width, name in enumerate(["0.jpg", "a.jpg", "a.png", "b.jpg"], 5):
        save(tmp_path / "photos/g" / name, photo(star((4, width))))
    export(known_store(tmp_path / "photos", tmp_path / "store", piece_size=2), tmp_path / "out")
    widths = {name: picture.shape[1] for name, picture in pictures(tmp_path / "out").items()}
    assert widths == {"g/0.png": 5, "g/a.jpg.png": 6, "g/a.png.png": 7, "g/b.png": 8}


def test_ids_and_groups_cannot_lead_out_of_the_folder(tmp_path):
    save(tmp_path / "a.png", photo(star((8, 8))))
    texts = ["../x", f"{tmp_path}/x", "..", "x", "x.png", "é" * 300]
    rows = [json.dumps({"path": "a.png", "group": g, "id": id}) for g in texts for id in texts]
    (tmp_path / "m.jsonl").write_text("\n".join(rows))
    store = known_store(tmp_path / "m.jsonl", tmp_path / "store")
    export(store, tmp_path / "deep/out", "masks")
    written = [path for path in tmp_path.rglob("*.png") if path.is_file()]
    assert len([path for path in written if path.is_relative_to(tmp_path / "deep/out")]) == 36
    assert len(written) == 37
    export(store, tmp_path / "deep/out", "coco")
    images = json.loads((tmp_path / "deep/out/coco.json").read_text())["images"]
    assert {(i["cosal_id"], i["file_name"]) for i in images} == {(id, "a.png") for id in texts}


TEXTS = st.lists(st.sampled_from(["a", "A", "_", ".", "/", ".png", ".jpg"]), min_size=1, max_size=4)
TEXT_SETS = st.lists(TEXTS.map("".join), min_size=1, max_size=6, unique=True)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(TEXT_SETS, TEXT_SETS, st.booleans())
def test_names_are_distinct_and_relative(groups, ids, fold_case):
    names = Names(groups, fold_case)
    paths = [f"{name}.png" for group in groups for name in names.of(group, ids)]
    paths = [path.lower() for path in paths] if fold_case else paths
    assert len(set(paths)) == len(paths)
    for path in paths:
        assert not {"", ".", ".."} & set(path.split("/"))
        assert not any(other.startswith(path + "/") for other in paths)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(TEXT_SETS, st.booleans())
def test_mirrored_names_are_distinct_and_relative(ids, fold_case):
    paths = [f"{name}.png" for name in mirrored(ids, fold_case).values()]
    paths = [path.lower() for path in paths] if fold_case else paths
    assert len(set(paths)) == len(ids)
    for path in paths:
        assert not {"", ".", ".."} & set(path.split("/"))
        assert not any(other.startswith(path + "/") for other in paths)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.*")}


@pytest.mark.parametrize("names_kind", [True, False], ids=["new files", "files of version 0.1"])
@pytest.mark.parametrize("first", KINDS)
def test_only_the_same_kind_replaces_an_export(tmp_path, store, first, names_kind):
    export(store, tmp_path / "out", first)
    for path in () if names_kind else (tmp_path / "out").rglob("*.png"):
        path.write_bytes(outputs.sign_png(encoded(Image.open(path), "PNG")))
    before = contents(tmp_path / "out")
    for other in set(KINDS) - {first}:
        with pytest.raises(CosalError, match=f"is one of cosal's {first}; choose another folder"):
            export(store, tmp_path / "out", other)
    assert contents(tmp_path / "out") == before
    assert export(store, tmp_path / "out", first).written == 4
    assert export(store, tmp_path / "out", "coco").written == 4


def test_the_files_of_pruned_images_are_named_and_kept(tmp_path, store, capsys):
    export(store, tmp_path / "out/inner")
    assert export(store, tmp_path / "out").left_over == []
    save(tmp_path / "out/g/mine.png", photo(star()))
    (tmp_path / "photos/g/a.png").unlink()
    shutil.rmtree(tmp_path / "store")
    pruned = known_store(tmp_path / "photos", tmp_path / "store")
    assert export(pruned, tmp_path / "out").left_over == ["g/a.png"]
    assert cosal_export(tmp_path) == 0
    assert "left over: g/a.png" in capsys.readouterr().err
    assert (tmp_path / "out/g/a.png").exists()


def test_images_that_stand_alone_are_exported_into_the_sources_folders(tmp_path, client):  # noqa: F811
    ids = ["top.png", "a/1.png", "a/2.png", "a/2.jpg", "a/b/1.png"]
    for id in ids:
        save(tmp_path / "photos" / id, photo(star((30, 40))))
    run(tmp_path / "photos", tmp_path / "store", client, group_by="none")
    assert cosal_export(tmp_path, "--what", "masks", "--no-snap") == 0
    names = {"top.png", "a/1.png", "a/2.png.png", "a/2.jpg.png", "a/b/1.png"}
    assert set(pictures(tmp_path / "out")) == names
    scores = evaluate(tmp_path / "store", tmp_path / "out")
    assert (scores.overall["images"], scores.overall["iou"], scores.problems) == (5, 1, [])

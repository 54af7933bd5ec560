import json

import numpy as np
import pytest
from PIL import Image

from cosal_dask.cli import main
from cosal_dask.errors import CosalError
from cosal_dask.evaluation import evaluate
from cosal_dask.evaluation.truth import read_mask
from cosal_dask.export import export
from tests.evaluation.oracle import oracle_figures
from tests.known_stores import known_store, photo, save, star

NAMES = [f"{group}/{number}" for group in "gh" for number in range(10)]
STAR = star((30, 40))


@pytest.fixture
def store(tmp_path):
    for number, name in enumerate(NAMES):
        size = (40 + number, 140)
        save(tmp_path / f"photos/{name}.jpg", photo(star(size, number / 9), (5 * number, 90, 0)))
        save(tmp_path / f"masks/{name}.png", star(size) * np.uint8(255))
    return known_store(tmp_path / "photos", tmp_path / "store")


def test_a_store_and_its_exported_maps_agree_with_pysodmetrics(tmp_path, store, capsys):
    export(store, tmp_path / "maps")

    def expected(names):
        folders = ("maps", "masks")
        pairs = [
            [np.asarray(Image.open(tmp_path / f / f"{n}.png")) for f in folders] for n in names
        ]
        return {"images": len(names), **oracle_figures(pairs)}

    assert main(["evaluate", str(tmp_path / "maps"), str(tmp_path / "masks"), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["overall"] == pytest.approx(expected(NAMES), abs=1e-7)
    assert printed["groups"]["h"] == pytest.approx(expected(NAMES[10:]), abs=1e-7)

    masks = [(store.mask(f"{n}.jpg"), read_mask(tmp_path / f"masks/{n}.png")) for n in NAMES]
    of_masks = {
        "iou": np.mean([(mask & truth).sum() / (mask | truth).sum() for mask, truth in masks]),
        "pixel_accuracy": np.mean([(mask == truth).mean() for mask, truth in masks]),
    }
    assert evaluate(store, tmp_path / "masks").overall == pytest.approx(
        printed["overall"] | of_masks
    )


@pytest.mark.parametrize("results", ["store", "maps"])
def test_every_mask_that_is_not_scored_is_named(tmp_path, store, capsys, results):
    export(store, tmp_path / "maps")
    (tmp_path / "masks/g/1.png").rename(tmp_path / "masks/g/extra.png")
    (tmp_path / "masks/g/2.png").write_bytes(b"junk")
    save(tmp_path / "masks/g/3.png", STAR)
    assert main(["evaluate", str(tmp_path / results), str(tmp_path / "masks")]) == 3
    printed = capsys.readouterr()
    assert printed.out.splitlines()[-1].split()[:2] == ["overall", "17"]
    causes = [
        "no mask g/1.png",
        "2.png is not a readable",
        "40x30 but the map is 140x43",
        "g/extra",
    ]
    for cause, line in zip(causes, printed.err.splitlines(), strict=True):
        assert cause in line
    assert evaluate(tmp_path / results, tmp_path / "masks", resize=True).overall["images"] == 18


def test_masks_of_another_collection_are_refused(tmp_path, store):
    save(tmp_path / "other/x.png", STAR)
    with pytest.raises(CosalError, match="nothing could be scored"):
        evaluate(store, tmp_path / "other")


def with_palette(*colours):
    picture = Image.fromarray(STAR.astype(np.uint8))
    picture.putpalette([value for colour in colours for value in colour])
    return picture


def with_colours(inside, outside):
    return Image.fromarray(np.where(STAR[..., None], inside, outside).astype(np.uint8))


@pytest.mark.parametrize(
    "picture",
    [
        Image.fromarray(STAR),
        Image.fromarray(STAR.astype(np.uint8)),
        Image.fromarray(STAR.astype(np.uint16)),
        Image.fromarray(STAR * np.uint16(65535)),
        Image.fromarray(np.where(STAR, 129, 128).astype(np.uint8)),
        with_palette((0, 0, 0), (128, 0, 0)),
        with_palette((0, 0, 0), (1, 1, 1)),
        with_palette((0, 0, 0), (0, 0, 0)),
        with_palette((68, 1, 84), (253, 231, 37)),
        with_colours((255, 255, 255), (0, 0, 0)).quantize(),
        with_colours((255, 255, 255), (0, 0, 0)),
        with_colours((1, 1, 1), (0, 0, 0)),
        with_colours((0, 0, 64), (0, 0, 0)),
        with_colours((255, 255, 255, 255), (0, 0, 0, 255)),
        with_colours((0, 0, 0, 255), (255, 255, 255, 0)),
    ],
)
def test_masks_in_any_form(tmp_path, picture):
    picture.save(tmp_path / "mask.png")
    assert np.array_equal(read_mask(tmp_path / "mask.png"), STAR)

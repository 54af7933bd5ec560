"""Saying which object a group means."""

import numpy as np
import pytest
from PIL import Image

import cosal_dask as cd
from cosal_dask.export import export
from cosal_dask.io.hints import read_hints

FIRST, LAST = "=both/<b>0,é.png", "=both/<b>2,é.png"


def place_of(truth, kind, shift):
    rows, columns = np.nonzero(truth)
    if kind == "point":
        return {"x": columns.mean() + shift, "y": rows.mean()}
    extent = {"width": np.ptp(columns) + 1, "height": np.ptp(rows) + 1}
    return {"x": columns.min() + shift, "y": rows.min(), **extent}


@pytest.mark.parametrize("kind", ["point", "box", "not this"])
@pytest.mark.parametrize("side", [0, 1])
def test_a_hint_on_one_image_picks_the_object_in_all(pairs, scenes, share_of, kind, side):
    place = place_of(scenes[("dahlia", "espresso")[side]][1][0], kind, 224 * side)
    masks = cd.detect(pairs, hints=[{"id": 0, **place, "is_object": kind != "not this"}]).masks
    meant = 1 - side if kind == "not this" else side
    shares = np.mean([share_of(masks[n], view) for n, view in ((1, 2), (2, 3))], axis=0)
    assert shares[meant] > 0.75 and shares[1 - meant] < 0.15


def test_hints_stay_in_force_and_editing_one_recomputes_one_group(job, scenes, share_of, tmp_path):
    given = np.hstack([scenes["dahlia"][1][0], np.zeros((224, 224), bool)])
    given[3, 5::7] = True  # finer than the working size
    Image.fromarray(given).save(tmp_path / "mask.png")
    (file := tmp_path / "hints.csv").write_text(f"My hints\nID;Mask\n\n{FIRST};mask.png\n")
    assert job(hints=file).groups == 2
    assert job().groups == 0
    store = cd.open_store(tmp_path / "store")
    np.testing.assert_array_equal(store.mask(FIRST), given)
    export(store, tmp_path / "out", "masks")
    np.testing.assert_array_equal(np.asarray(Image.open(tmp_path / "out" / FIRST)) > 0, given)
    assert share_of(store.mask(LAST), 3) == pytest.approx([1, 0], abs=0.2)

    box = place_of(scenes["espresso"][1][0], "box", 224)
    assert job(hints=[{"id": FIRST, "group": "=both", **box}]).groups == 1
    assert share_of(cd.open_store(tmp_path / "store").mask(LAST), 3) == pytest.approx(
        [0, 1], abs=0.2
    )
    with pytest.raises(cd.UsageError, match=r"fused cannot use hints.*no rows clears"):
        job(method="fused", overwrite=True)
    assert job(hints=[{"id": FIRST, "group": "badge", **box}]).undone == [
        f"A hint was not used: {FIRST} is not in group badge"
    ]
    file.write_text("id,x,y\n")
    job(hints=file)
    assert cd.open_store(tmp_path / "store").hints == []


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("nobody.png,1,1,,,,", r"row 3: the source has no readable image nobody\.png"),
        ("badge/0.png,224,1,,,,", r"row 3: the point is outside badge/0\.png, which is 224 x 224"),
        ("badge/0.png,nan,1,,,,", "row 3: the point is outside"),
        ("badge/0.png,1,1,0,5,,", "row 3: the box is empty"),
        ("badge/0.png,1,1,5,,,", "row 3: give x and y"),
        ("badge/0.png,left,1,,,,", "row 3: left, 1 are not all numbers"),
        ("badge/0.png,1,1,,,,perhaps", "row 3: is_object must be true or false"),
        ("badge/0.png,,,,,gone.png,", r"row 3: .*gone\.png"),
        (f'badge/0.png,,,,,"photos/{FIRST}",', "row 3: the mask is 448 x 224"),
    ],
)
def test_a_bad_hint_is_named_with_its_row_before_anything_is_written(job, tmp_path, row, cause):
    lines = ["id,x,y,width,height,mask,is_object", "badge/2.png,5,5,,,,", row]
    (tmp_path / "hints.csv").write_text("\n".join(lines))
    with pytest.raises(cd.CosalError, match=rf"hints\.csv, {cause}"):
        job(hints=tmp_path / "hints.csv")
    assert not (tmp_path / "store").exists()


def test_detect_keeps_a_mask_and_names_what_it_cannot_use(pairs):
    given = np.zeros((224, 448), bool)
    given[50:151, 61:170] = True
    found = cd.detect(pairs[:2], hints=[{"id": 1, "mask": given}])
    np.testing.assert_array_equal(found.masks[1], given)
    with pytest.raises(cd.UsageError, match="number 1: 3 is not the position"):
        cd.detect(pairs, hints=[{"id": 3, "x": 1, "y": 1}])
    with pytest.raises(cd.UsageError, match="fused cannot use hints"):
        cd.detect(pairs, "fused", hints=[{"id": 0, "x": 1, "y": 1}])


def test_a_spreadsheets_names_and_numbers_are_not_misread(tmp_path):
    def read(row):
        (tmp_path / "hints.csv").write_text(f"Id;X;Y;Is Object\n{row}\n")
        return read_hints(tmp_path / "hints.csv", lambda *_: (3000, 4000))[0]

    assert (read("a.jpg;120,500;7;no").place, read("a.jpg;1;7;no").is_object) == ((120.5, 7), False)
    for thousands in ("1,500", "1.500"):
        with pytest.raises(cd.CosalError, match=r"row 2: 1.500 may mean 1500 or a fraction"):
            read(f"a.jpg;{thousands};7;no")

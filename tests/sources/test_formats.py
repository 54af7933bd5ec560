"""Every way of keeping a collection gives the folder's groups and the folder's bytes."""

import io
import tarfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cosal_dask import CosalError, UsageError
from cosal_dask.io.loading import load
from cosal_dask.io.sources.choice import open_source
from cosal_dask.io.sources.shards import parquet
from tests.pipeline.conftest import photos  # noqa: F401
from tests.sources import shards


def contents(source, **options):
    opened = open_source(source, **options)
    found = {g.name: sorted(item.read() for item in g.items) for g in opened.groups()}
    for group in opened.groups():
        assert [opened.find(item.id).read() for item in group.items] == [
            i.read() for i in group.items
        ]
    assert not opened.errors
    return found


def ids(source, **options):
    return [item.id for group in open_source(source, **options).groups() for item in group.items]


def write_tar(file, members, kind=tarfile.PAX_FORMAT):
    with tarfile.open(file, "w", format=kind) as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file


def test_webdataset_shards_by_file_folder_pattern_and_range(photos, tmp_path):  # noqa: F811
    folder, columns = shards.write_tars(photos, tmp_path / "shards"), {"group": "listing"}
    pyarrow.parquet.write_table(pa.table({"key": ["a"]}), folder / "000.parquet")  # img2dataset's
    for source in (folder, folder / "*.tar", folder / "{000..002}.tar", tmp_path / "**/0*.tar"):
        assert contents(source, columns=columns) == contents(photos)
    assert len(ids(folder / "000.tar", columns=columns)) == 5
    with pytest.raises(CosalError, match=r"000\.tar.* found are: txt, caption, listing, width\."):
        ids(folder)
    assert len(ids(folder, grouped=False)) == 12
    with pytest.raises(CosalError, match="does not exist"):
        ids(folder / "*.tgz")


def test_labels_by_extension_and_masks_beside_images(tmp_path):
    members = {"1.cls": b"7\n", "1.jpg": b"a", "1.mask.png": b"m", "2.cls": b"8", "2.jpg": b"b"}
    file = write_tar(tmp_path / "a.tar", members)
    assert contents(file) == {"7": [b"a"], "8": [b"b"]}
    assert contents(file, columns={"image": "mask.png", "group": "cls"}) == {"7": [b"m"]}


@pytest.mark.parametrize("kind", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_plain_tar_is_read_as_tarfile_reads_it(tmp_path, kind):
    long = "é" * 45 + "/" + "x" * 80
    members = {
        "./g/a.b.jpg": b"1" * 512,
        "g/a.jpg": b"2",
        f"{long}.PNG": b"3" * 513,
        "g/.h.jpg": b"4",
    }
    file = write_tar(tmp_path / "a.tar", members, kind)
    assert ids(file) == ["g/a.b.jpg", "g/a.jpg", f"{long}.PNG"]
    assert contents(file) == {"g": [b"1" * 512, b"2"], "é" * 45: [b"3" * 513]}


def test_two_shards_may_use_one_name(tmp_path):
    for name, content in (("train", b"1"), ("test", b"2")):
        write_tar(tmp_path / f"{name}.tar", {"g/0.jpg": content, "g/same.jpg": b"3"})
    assert ids(tmp_path) == ["g/same.jpg", "test/g/0.jpg", "train/g/0.jpg"]


def test_parquet_and_zip_have_the_folders_ids(photos, tmp_path):  # noqa: F811
    for source in (
        shards.write_hugging_face(photos, tmp_path / "set"),
        shards.write_parquet(photos, tmp_path / "a.parquet"),
        shards.write_parquet(photos, tmp_path / "b.parquet", compression="zstd"),
        shards.write_zip(photos, tmp_path / "a.zip"),
        shards.image_table(photos),
        shards.image_table(photos).to_pandas(),
    ):
        assert contents(source) == contents(photos)
        assert ids(source) == ids(photos)


@settings(max_examples=30)
@given(
    st.integers(0, 99),
    st.sampled_from(["snappy", "none"]),
    st.booleans(),
    st.sampled_from(["1.0", "2.0"]),
    st.sampled_from([1, 1024]),
)
def test_a_parquet_value_is_read_without_its_row_group(
    tmp_path_factory, seed, codec, has_dictionary, version, batch
):
    random = np.random.default_rng(seed)
    values = [
        bytes(random.integers(random.choice([3, 256]), size=size, dtype=np.uint8))
        for size in random.choice([1, 40, 70_000, 150_000], 6)
    ]
    values += [values[1], None]
    file = tmp_path_factory.mktemp("parquet") / "a.parquet"
    options = {
        "use_dictionary": has_dictionary,
        "data_page_version": version,
        "write_batch_size": batch,
    }
    table = pa.table({"png": values, "group": ["g"] * 8})
    pyarrow.parquet.write_table(table, file, compression=codec, data_page_size=100_000, **options)
    *items, empty = next(open_source(file).groups()).items
    before = parquet._row_group.cache_info()
    assert [item.read() for item in items] == values[:-1]
    assert parquet._row_group.cache_info() == before
    assert all(item.place[3] - item.place[2] <= item.place[1] + 140_000 for item in items)
    assert load([empty], 8).skipped[0].cause == "its row holds no image"


def test_lists_tables_and_other_column_names(photos, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(photos)
    paths = sorted(path.relative_to(photos) for path in photos.glob("*/*"))
    frame = pd.DataFrame({"filepath": paths, "label": [path.parent.name for path in paths]})
    frame.to_csv(photos / "usual.csv", index=False)
    frame.set_axis(["Photo", "SKU"], axis=1).to_csv(photos / "other.csv", sep=";", index=False)
    (photos / "list.txt").write_text("\n".join(["# mine", *map(str, paths), ""]))
    for source, columns in [
        (frame, {}),
        (pa.Table.from_pandas(frame.astype(str)), {}),
        ("usual.csv", {}),
        ("other.csv", {"path": "photo", "group": "SKU"}),
        ("list.txt", {}),
        ("*/*.*", {}),
    ]:
        assert contents(source, columns=columns) == contents(photos)
        assert ids(source, columns=columns) == ids(photos)
    (tmp_path / "parts").mkdir()
    frame["filepath"] = [photos / path for path in paths]
    for name, part in frame.groupby(frame.index % 2):
        part.to_csv(tmp_path / f"parts/{name}.csv")
    assert contents(tmp_path / "parts") == contents(photos)

    with pytest.raises(CosalError, match="no 'path' column; those found are: Photo, SKU"):
        ids("other.csv")
    with pytest.raises(CosalError, match="'label' and 'class' may each be the group"):
        ids(frame.assign(**{"class": 1}))
    for source, columns in (("usual.csv", {"colour": "a"}), (photos / "a", {"id": "a"}), (7, {})):
        with pytest.raises(UsageError):
            ids(source, columns=columns)


def test_a_stray_archive_does_not_hide_a_folder_of_photos(photos):  # noqa: F811
    before = ids(photos)
    shards.write_zip(photos, photos / "backup.zip")
    assert ids(photos) == before


@pytest.mark.parametrize("name", ["a.tar", "a.zip", "a.parquet", "a.tar.gz"])
@pytest.mark.parametrize("content", [b"", b"no archive" * 99])
def test_a_file_that_is_no_shard_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(CosalError, match=name):
        ids(tmp_path / name)

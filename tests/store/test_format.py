"""The files are plain Zarr, as the `zarr` and `xarray` libraries judge."""

import json
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr
from hypothesis import given
from hypothesis import strategies as st

from cosal_dask import CosalError, open_store
from cosal_dask.store.files import Files
from cosal_dask.store.zarr.shards import ArrayEncoder, StoredGroup, as_text, write_group
from tests.store.made_up import add, distances, ids_of, results


@given(
    st.lists(st.integers(0, 40), min_size=1, max_size=4),
    st.sampled_from([(), (3,), (64, 64), (300, 300)]),
    st.sampled_from(["uint8", "bool", "float16", "float32", "int64", ">u2"]),
    st.randoms(use_true_random=False),
)
def test_zarr_and_our_reader_get_back_what_was_appended(lengths, shape, dtype, random):
    values = np.random.default_rng(0).integers(0, 3, (sum(lengths), *shape)).astype(dtype)
    encoder = ArrayEncoder(values, [f"axis{n}" for n in range(values.ndim)])
    for portion in np.split(values, np.cumsum(lengths)[:-1]):
        encoder.append(portion)
    with tempfile.TemporaryDirectory() as folder:
        write_group(Files(folder), "g", {"a": encoder}, {})
        np.testing.assert_array_equal(zarr.open_array(f"{folder}/g/a", mode="r")[:], values)
        ours = StoredGroup(Files(folder), "g").arrays["a"]
        start, stop = sorted(random.randint(0, len(values)) for _ in range(2))
        np.testing.assert_array_equal(ours[start:stop], values[start:stop])
        rows = np.array(random.sample(range(len(values)), len(values) // 3), np.int64)
        np.testing.assert_array_equal(ours.take(rows), values[rows])


def test_text_in_any_script_spans_chunks(tmp_path):
    texts = [f"猫 é\n{number}" for number in range(2500)]
    encoder = ArrayEncoder(as_text(texts), ["image"])
    encoder.append(as_text(texts))
    write_group(Files(tmp_path), "g", {"ids": encoder}, {})
    assert zarr.open_array(tmp_path / "g/ids", mode="r")[:].tolist() == texts
    ours = StoredGroup(Files(tmp_path), "g").arrays["ids"]
    assert ours[1000:2100].tolist() == texts[1000:2100]


def test_zarr_walks_the_whole_store_and_xarray_opens_a_part(tmp_path):
    add(tmp_path, {"cats": 20, "dogs": 3})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        root = zarr.open_group(tmp_path, mode="r")
        members = dict(root.members(max_depth=None))
        (part,) = (name for name in members if re.fullmatch("parts/[^/]+", name))
        dataset = xarray.open_zarr(tmp_path / part)
        index = xarray.open_zarr(tmp_path / root.attrs["index"])
    assert root.attrs["cosal_format"] == 1
    assert root.attrs["settings"]["method"] == "fused"
    assert index["group"].values.tolist() == ["cats", "dogs"]
    assert dataset["maps"].dims == ("image", "y", "x")
    ids = ids_of("cats", 20) + ids_of("dogs", 3)
    assert dataset["ids"].values.tolist() == ids
    np.testing.assert_array_equal(dataset["maps"], results(ids, 1)["maps"])


def test_the_manuals_reader_needs_only_zarr(tmp_path):
    add(tmp_path, {"cats": 5, "dogs": 3})
    add(tmp_path, {"ants": 2, "dogs": 4}, version=2)
    manual = (Path(__file__).parents[2] / "docs/store.md").read_text("utf-8")
    (example,) = (
        code for code in re.findall("```python\n(.*?)```", manual, re.S) if "def " in code
    )
    assert "cosal_dask" not in example
    exec(example, defined := {})
    ids, maps, matrix = defined["read_group"](tmp_path, "dogs")
    assert list(ids) == ids_of("dogs", 4)
    np.testing.assert_array_equal(maps, results(ids_of("dogs", 4), 2)["maps"])
    np.testing.assert_array_equal(matrix, distances(ids_of("dogs", 4), 2))


def test_a_newer_format_is_refused_by_name(tmp_path):
    add(tmp_path, {"cats": 1})
    root = json.loads((tmp_path / "zarr.json").read_text())
    root["attributes"] |= {"cosal_format": 2, "package_version": "9.0"}
    (tmp_path / "zarr.json").write_text(json.dumps(root))
    for attempt in (open_store, lambda path: add(path, {"dogs": 1})):
        with pytest.raises(CosalError, match=r"format 2, written by cosal-dask 9\.0"):
            attempt(tmp_path)


def test_what_is_no_store_is_named(tmp_path):
    (tmp_path / "file").write_text("text")
    zarr.create_group(tmp_path / "other.zarr")
    for name in ("missing", "file", "other.zarr"):
        with pytest.raises(CosalError, match=f"{name} is not a cosal store"):
            open_store(tmp_path / name)

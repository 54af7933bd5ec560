"""Freeing space under readers, and finding damage."""

import shutil

import pytest

from cosal_dask import CosalError, open_store
from cosal_dask.store.verification import verify
from tests.s3 import s3_bucket  # noqa: F401
from tests.store.made_up import add, assert_holds, write_part, writing


def parts(folder):
    return {path.name for path in folder.glob("parts/*/") if path.is_dir()}


def test_replaced_parts_wait_for_readers(tmp_path):
    add(tmp_path, {"a": 1, "b": 4})
    (first,), reader = parts(tmp_path), open_store(tmp_path)
    add(tmp_path, {"b": 4}, version=2, prune=True)
    assert_holds(reader, {"a": (1, 1), "b": (4, 1)})
    add(tmp_path, {"c": 1})
    assert first in parts(tmp_path)
    with writing(tmp_path, grace=0):
        pass
    assert first not in parts(tmp_path)
    assert len(list(tmp_path.glob("index/0*"))) == 1
    assert_holds(open_store(tmp_path), {"a": (1, 1), "b": (4, 2), "c": (1, 1)})


def test_a_reader_that_outstays_its_parts_follows_the_groups(tmp_path):
    add(tmp_path, {"a": 1, "b": 4})
    reader = open_store(tmp_path)
    add(tmp_path, {"b": 4}, version=2, prune=True, grace=0)
    assert_holds(reader, {"a": (1, 1), "b": (4, 2)})


def test_compaction_and_freeing_on_s3(s3_bucket):  # noqa: F811
    location = f"{s3_bucket}/deep/out.zarr"
    add(location, {"a": 1, "b": 4})
    add(location, {"b": 4}, version=2, prune=True, grace=0)
    store = open_store(location)
    assert_holds(store, {"a": (1, 1), "b": (4, 2)})
    assert len(store.files.names("parts")) == 2 + len(["zarr.json"])
    assert not verify(location).faults


def flip(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 0x10
    path.write_bytes(content)


HARMS = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-40]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "bit in a chunk": lambda path: flip(path, 30),
    "bit in the shard's index": lambda path: flip(path, -16),
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_harmed_chunk_is_an_error_and_its_groups_are_due_again(tmp_path, harm):
    add(tmp_path, {"a": 40})
    (shard,) = tmp_path.glob("parts/*/maps/c*")
    add(tmp_path, {"b": 2})
    HARMS[harm](shard)
    with pytest.raises(CosalError, match="cosal verify"):
        open_store(tmp_path).map("a/000.jpg")
    verification = verify(tmp_path)
    assert (list(verification.faults), verification.groups) == (
        [shard.relative_to(tmp_path).as_posix()],
        ["a"],
    )
    with writing(tmp_path) as writer:
        assert (writer.is_current("a", 1), writer.is_current("b", 1)) == (False, True)
        writer.publish(write_part(writer, {"a": 40}))
    assert not verify(tmp_path).faults


def test_the_loss_of_any_file_of_a_part_is_found(tmp_path):
    add(tmp_path, {"a": 2})
    for path in [path for path in tmp_path.glob("parts/*/**/*") if path.is_file()]:
        content = path.read_bytes()
        path.unlink()
        assert verify(tmp_path).groups == ["a"], path
        path.write_bytes(content)
    assert not verify(tmp_path).faults
    with writing(tmp_path) as writer:
        assert writer.is_current("a", 1)


@pytest.mark.parametrize("lost", ["index/*/group/c.0", "index/*/id_hash/c.0", "index", "log"])
def test_a_damaged_index_or_log_is_rebuilt_from_the_parts(tmp_path, lost):
    add(tmp_path, {"a": 2, "b": 3})
    add(tmp_path, {"b": 1}, version=2)
    for path in tmp_path.glob(lost):
        shutil.rmtree(path) if path.is_dir() else path.write_bytes(b"noise")
    assert verify(tmp_path).faults
    with writing(tmp_path) as writer:
        assert writer.is_current("b", 2)
    assert_holds(open_store(tmp_path), {"a": (2, 1), "b": (1, 2)})
    assert not verify(tmp_path).faults

import pickle
import tempfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cosal_dask import CosalError, open_store
from cosal_dask.store import index as index_module
from cosal_dask.store.commit import writer as writer_module
from cosal_dask.store.parts import Label, PartWriter, id_hash
from tests.store.made_up import add, assert_holds, ids_of, results, write_part, writing


def test_maps_and_masks_come_at_the_images_own_size(tmp_path):
    with writing(tmp_path) as writer:
        part, ids = PartWriter(writer.files, writer.recipe.key), ["same", "wide"]
        arrays = results(ids, 1) | {"sizes": np.array([[64, 64], [30, 200]], np.int32)}
        part.append(ids, arrays)
        part.end_piece(Label("g", 1), np.zeros((2, 2)))
        writer.publish(part.write())
    store = open_store(tmp_path)
    np.testing.assert_allclose(store.map("same"), arrays["maps"][0] / 255, rtol=1e-6)
    np.testing.assert_array_equal(store.mask("same"), arrays["masks"][0] == 1)
    assert store.size("wide") == store.map("wide").shape == store.mask("wide").shape == (30, 200)
    assert (store.map("wide").dtype, store.mask("wide").dtype) == (np.float32, bool)


def test_an_unknown_name_is_a_key_error_that_names_it(tmp_path):
    add(tmp_path, {"cats": 2})
    store = open_store(tmp_path)
    with pytest.raises(KeyError, match="has no image 'nothing'"):
        store.map("nothing")
    with pytest.raises(CosalError, match="has no group 'dogs'"):
        store.group_distances("dogs")
    with pytest.raises(CosalError, match="no array 'map'"):
        store.read("cats", ["map"])


def test_an_image_in_two_groups_needs_one_picked(tmp_path):
    add(tmp_path, {"people": ["both", "p"]}, version=1)
    add(tmp_path, {"bikes": ["b", "both"]}, version=2)
    store = open_store(tmp_path)
    assert (store.ids, len(store)) == (["b", "both", "p"], 4)
    assert store.groups_of("both") == ["bikes", "people"]
    with pytest.raises(CosalError, match="group="):
        store.map("both")
    for group, version in (("people", 1), ("bikes", 2)):
        expected = results(["both"], version)["maps"][0] / 255
        np.testing.assert_allclose(store.map("both", group=group), expected, rtol=1e-6)


def test_ids_with_the_same_hash_are_told_apart(tmp_path):
    assert id_hash("plumless") == id_hash("buckeroo")
    add(tmp_path, {"a": ["plumless"]})
    assert "buckeroo" not in open_store(tmp_path)
    add(tmp_path, {"b": ["buckeroo"]})
    store = open_store(tmp_path)
    assert (store.groups_of("plumless"), store.groups_of("buckeroo")) == (["a"], ["b"])


def test_every_id_is_found_across_buckets(tmp_path, monkeypatch):
    monkeypatch.setattr(index_module, "_BUCKET", 4)
    add(tmp_path, {f"g{n}": [f"own{n}", "shared"] for n in range(30)})
    store = open_store(tmp_path)
    assert [store.groups_of(f"own{n}") for n in range(30)] == [[f"g{n}"] for n in range(30)]
    assert store.groups_of("shared") == store.groups


NAMES = st.sampled_from(["a", "a b", "a/b", "b", "é"])
STEPS = st.one_of(st.dictionaries(NAMES, st.integers(1, 4), min_size=1), NAMES, st.none())


@given(st.lists(STEPS, max_size=7))
def test_a_reader_sees_what_a_dictionary_would_hold(steps):
    """Through any history of publishing groups, dropping one, and checkpoints."""
    with tempfile.TemporaryDirectory() as folder, writing(folder) as writer:
        expected, views = {}, []
        for version, step in enumerate(steps):
            if isinstance(step, dict):
                writer.publish(write_part(writer, step, version))
                expected |= {group: (count, version) for group, count in step.items()}
            elif step:
                writer.drop([step])
                expected.pop(step, None)
                assert ids_of(step, 1)[0] not in open_store(folder)
            else:
                writer.compact()
                writer.checkpoint()
            views.append((open_store(folder), dict(expected)))
        for store, held in views:
            assert_holds(store, held)


def test_the_log_stays_short(tmp_path, monkeypatch):
    monkeypatch.setattr(writer_module, "CHECKPOINT_ENTRIES", 3)
    with writing(tmp_path) as writer:
        for number in range(10):
            writer.publish(write_part(writer, {f"g{number}": 2}))
            assert len(list(tmp_path.glob("log/0*"))) <= 3
        assert_holds(open_store(tmp_path), {f"g{number}": (2, 1) for number in range(10)})


def test_a_huge_group_appears_only_when_all_its_pieces_have(tmp_path):
    ids = ids_of("clip", 9)
    with writing(tmp_path) as writer:
        for number in (2, 0, 1):
            assert open_store(tmp_path).groups == []
            part, own = PartWriter(writer.files, writer.recipe.key), ids[3 * number :][:3]
            part.append(own, results(own, 1))
            part.end_piece(Label("clip", 1, True, number, 3), None)
            writer.publish(part.write())
    store = open_store(tmp_path)
    assert (store.group_sizes, store.videos, len(store.blocks())) == ({"clip": 9}, {"clip"}, 3)
    assert store.read("clip", ["ids"], slice(2, 7))["ids"].tolist() == ids[2:7]
    found = store.read_images([ids[8], ids[0]], ["maps"])
    np.testing.assert_array_equal(found["maps"], results([ids[8], ids[0]], 1)["maps"])


def test_blocks_leave_out_what_was_replaced(tmp_path):
    add(tmp_path, {"a": 2, "b": 3, "c": 1})
    add(tmp_path, {"b": 1}, version=2)
    store = pickle.loads(pickle.dumps(open_store(tmp_path)))
    old, new = pickle.loads(pickle.dumps(store.blocks()))
    assert (old.groups, old.counts.tolist(), new.groups) == (["a", "c"], [2, 1], ["b"])
    assert old.read(["ids"])["ids"].tolist() == ids_of("a", 2) + ids_of("c", 1)
    assert [block.groups for block in store.blocks(["c"])] == [["c"]]


def test_the_dataset_is_lazy_and_in_the_order_of_ids(tmp_path):
    add(tmp_path, {"b": 3, "a": 2})
    add(tmp_path, {"a b": 2})
    store = open_store(tmp_path)
    dataset = store.to_xarray()
    assert dataset["id"].values.tolist() == store.ids
    assert dataset["group"].values.tolist() == [id.rpartition("/")[0] for id in store.ids]
    for name, values in results(store.ids, 1).items():
        assert dataset[name].chunks
        np.testing.assert_array_equal(dataset[name].compute(scheduler="sync"), values)
    assert dataset.sel(id="b/001.jpg")["group"] == "b"


def test_versions_follow_results_and_not_where_they_are_kept(tmp_path):
    add(tmp_path, {"a": 1, "b": 5})
    before = open_store(tmp_path)
    add(tmp_path, {"b": 5}, version=2)
    changed = open_store(tmp_path)
    with writing(tmp_path, prune=True):
        pass
    moved = open_store(tmp_path)
    assert moved.blocks(["a"])[0].part != changed.blocks(["a"])[0].part
    assert before.version != changed.version == moved.version
    assert before.group_versions()["a"] == moved.group_versions()["a"]
    assert before.group_versions()["b"] != moved.group_versions()["b"]

"""For a team with its own engine: vectors, reranking without a store, and every kind of query."""

import io
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.distance import cdist

import cosal_dask as cd
from cosal_dask.cli import main
from cosal_dask.distances.context import context_distances
from cosal_dask.store import NotInStoreError
from tests.search.vector_stores import clustered
from tests.store.make_format_1 import FOLDER


def as_png(image):
    Image.fromarray(np.ascontiguousarray(image)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def kinds(found):
    return [getattr(each, "id", None) or each[0] for each in found]


def test_faiss_returns_our_own_neighbours(photo_store):
    store = cd.open_store(photo_store)
    vectors = store.vectors()
    index = faiss.IndexFlatL2(vectors.shape[1])
    index.add(vectors)
    distances, rows = index.search(store.vectors(["white/b.png"]), 6)
    ids, ours = zip(*store.neighbours("white/b.png", 5, context=False), strict=True)
    assert [store.ids[row] for row in rows[0]] == ["white/b.png", *ids]
    np.testing.assert_allclose(distances[0, 1:], ours, atol=1e-5)
    assert store.vectors([]).shape == (0, vectors.shape[1])
    with pytest.raises(NotInStoreError, match="no image 'x'"):
        store.vectors(["red/a.png", "x"])
    with pytest.raises(cd.UsageError, match="must be a list"):
        store.vectors("red/a.png")


@pytest.mark.parametrize("by", ["object", "scene"])
def test_embed_gives_the_vectors_of_a_store_without_groups(photo_store, client, tmp_path, by):
    photos = photo_store.parent / "moved"
    cd.run(photos, tmp_path / "s", "fused", group_by="none", client=client, progress=False)
    store = cd.open_store(tmp_path / "s")
    vectors = cd.embed((photos / id for id in store.ids), "fused", by=by)
    np.testing.assert_array_equal(vectors, store.vectors(store.ids, by=by))
    assert vectors.dtype == np.float32
    assert 0.5 < min(lengths := np.linalg.norm(vectors, axis=1)) <= max(lengths) < 1.02


def test_bytes_and_open_files_are_images(scenes, tmp_path):
    images = scenes["red"][0][:3]
    (path := tmp_path / "a.png").write_bytes(as_png(images[2]))
    with path.open("rb") as file:
        given = [as_png(images[0]), bytearray(as_png(images[1])), file]
        np.testing.assert_array_equal(
            cd.detect(given, "fused").maps, cd.detect(images, "fused").maps
        )
    path.write_text("no picture")
    with path.open("rb") as file, pytest.raises(cd.CosalError, match=r"a\.png: "):
        cd.detect([file], "fused")
    with path.open() as file, pytest.raises(cd.CosalError, match="binary mode"):
        cd.detect([file], "fused")
    for wrong in (as_png(images[0]), []):
        with pytest.raises(cd.UsageError, match="embed"):
            cd.embed(wrong, "fused")


@given(st.integers(0, 99), st.sampled_from([1e-20, 1, 1e20]))
def test_rerank_vectors_is_the_stores_context_at_any_scale(seed, scale):
    vectors = np.concatenate([clustered(12, [seed, kind]) for kind in range(3)])
    expected = context_distances(vectors[:1], vectors[1:])
    found = dict(cd.rerank_vectors(scale * vectors[0], scale * vectors[1:], metric="euclidean"))
    np.testing.assert_allclose([found[row] for row in range(35)], expected, atol=1e-4)


def test_rerank_vectors_follows_a_chain_that_plain_distance_cuts():
    angles = np.r_[np.linspace(0.05, 0.9, 30), np.linspace(-0.8, -0.6, 30)]
    rows = np.c_[np.cos(angles), np.sin(angles)]
    assert set(np.argsort(cdist([[1, 0]], rows, "cosine")[0])[:30]) != set(range(30))
    lengths = np.random.default_rng(0).uniform(0.1, 10, (60, 1))
    assert set(kinds(cd.rerank_vectors([3, 0], rows * lengths)[:30])) == set(range(30))
    assert cd.rerank_vectors([1, 0], {"far": [0, 1], "copy": [2, 0]})[0] == ("copy", 0)
    assert cd.rerank_vectors([1, 0], []) == cd.rerank_vectors([1, 0], {}) == []


@pytest.mark.parametrize(
    ("candidates", "cause"),
    [([[1, 2, 3]], "shape"), ([[1, np.nan]], "finite"), ([[1, 2], [1]], "one length")],
)
def test_unfit_vectors_are_named(candidates, cause):
    with pytest.raises(cd.UsageError, match=cause):
        cd.rerank_vectors([1, 0], candidates)


def test_scores_give_the_engines_order(made):
    store = cd.open_store(made.fill(range(6)).location)
    query, *ids = store.ids
    expected, ranks = cd.rerank(store, query, ids, keep=1), np.arange(len(ids))
    similar = list(zip(ids, (1 / (1 + ranks)).astype(np.float32), strict=True))
    shuffled = [similar[row] for row in np.random.default_rng(0).permutation(len(ids))]
    for pairs in (similar, zip(ids, ranks, strict=True), shuffled, dict(shuffled)):
        found = cd.rerank(store, query, pairs, keep=1)
        assert kinds(found) == kinds(expected)
    assert cd.rerank(store, query, dict.fromkeys(ids, 1)) == cd.rerank(store, query, ids, keep=0)
    with pytest.raises(cd.UsageError, match="every candidate"):
        cd.rerank(store, query, [ids[0], (ids[1], 1)])


def test_candidates_may_be_new_images(photo_store, scenes, tmp_path):
    red, white = scenes["red"][0], scenes["white"][0]
    (path := tmp_path / "red.png").write_bytes(as_png(red[5]))
    candidates = [white[5], "yellow/a.png", path, as_png(red[4]), "red/b.png", str(path)]
    found = kinds(cd.rerank(photo_store, "red/a.png", candidates, keep=0))
    assert set(found[:4]) == {path, 3, "red/b.png", str(path)}
    assert set(found[4:]) == {0, "yellow/a.png"}
    with pytest.raises(NotInStoreError):  # and no request is sent
        cd.rerank(photo_store, "red/a.png", ["http://127.0.0.1:9/gone.png"])


def test_every_kind_of_query(photo_store, scenes, tmp_path, capsys):
    red, yellow = scenes["red"][0], scenes["yellow"][0]
    for query in (as_png(red[5]), "red/a.png", [red[5], "red/b.png"], red[4:]):
        assert {id[:4] for id in kinds(cd.search_store(photo_store, query, 5))} == {"red/"}
    assert cd.search_store(photo_store, "white/c.png", 1)[0].distance == 0

    (path := tmp_path / "both.png").write_bytes(as_png(np.hstack([red[5], yellow[5]])))
    for name, box in (("red", "8,8,80,80"), ("yellow", "104,8,100,80")):
        picture = ["--picture", str(tmp_path / "hits.png")]
        assert main(["search", str(photo_store), str(path), "--box", box, "--json", *picture]) == 0
        assert json.loads(capsys.readouterr().out)["hits"][0]["id"].startswith(name)
    assert main(["search", str(photo_store), "red/a.png", "red/b.png", "--json", *picture]) == 0
    assert json.loads(capsys.readouterr().out)["query"] == ["red/a.png", "red/b.png"]
    for wrong in (["--box", "200,0,5,5"], ["--box", "1,2,3"], [str(path), "--box", "0,0,5,5"]):
        assert main(["search", str(photo_store), str(path), *wrong]) == 2
    assert "holds no pixel of an image of 192 x 96" in capsys.readouterr().err


def test_distances_by_the_scene(photo_store, tmp_path):
    location = shutil.copytree(photo_store, tmp_path / "out.zarr")
    before = cd.open_store(location)
    by_object, by_scene = (before.neighbours("red/a.png", 14, by=by) for by in ("object", "scene"))
    assert by_object == before.neighbours("red/a.png", 14) != by_scene
    for by, expected in (("scene", by_scene), ("object", by_object)):
        assert main(["distances", str(location), "--dense", "--by", by]) == 0
        store = cd.open_store(location)
        assert store.neighbours("red/a.png", 14) == expected
        assert store.neighbours("red/a.png", 14, by="object") == by_object
        assert cd.rerank(store, "red/a.png", store.ids[1:], by="scene", keep=0) == by_scene
        vectors = store.vectors(by=by)
        expected = cdist(vectors, vectors, "sqeuclidean")
        np.testing.assert_allclose(store.dense_distances(), expected, atol=1e-5)
    for wrong in ({"by": "colour"}, {"by": "scene", "metric": "chi2"}):
        with pytest.raises(cd.UsageError, match="scene"):
            cd.search_store(location, "red/a.png", **wrong)


def test_an_old_store_serves_what_it_has_and_never_mixes(scenes):
    store = cd.open_store(FOLDER / "store")
    id = store.ids[0]
    expected = store.neighbours(id, 4)
    assert cd.rerank(store, id, store.ids[1:], keep=0) == expected
    assert kinds(cd.search_store(store, id, 5)) == [id, *kinds(expected)]
    for attempt in (
        lambda: cd.search_store(store, scenes["red"][0][0]),
        lambda: cd.rerank(store, id, [scenes["red"][0][0]]),
        lambda: store.neighbours(id, by="scene"),
    ):
        with pytest.raises(cd.CosalError, match="`cosal run` brings it up to date"):
            attempt()


def test_threads_search_while_runs_replace_and_free_the_results(photo_store, client, tmp_path):
    photos = shutil.copytree(photo_store.parent / "moved", tmp_path / "photos")
    options = {"client": client, "progress": False, "distances": True, "keep_hours": 0}
    cd.run(photos, tmp_path / "s", "fused", **options)
    store, stop, query = cd.open_store(tmp_path / "s"), threading.Event(), photos / "red/a.png"

    def serve(_):
        answers = set()
        while not (answers and stop.wait(0.01)):
            answers.add(cd.search_store(store, query, 15)[0].id[:4])
        return answers

    with ThreadPoolExecutor(3) as pool:
        answers = pool.map(serve, range(3))
        try:
            for name in "bcd":
                for colour in ("red", "white", "yellow"):
                    (photos / colour / f"{name}.png").unlink()
                cd.run(photos, tmp_path / "s", prune=True, force=True, **options)
        finally:
            stop.set()
        assert list(answers) == [{"red/"}] * 3
    assert len(cd.search_store(store, query, 15)) == 6

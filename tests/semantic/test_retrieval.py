"""The distance goes by the object, and the pair step by its details."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.distance import cdist
from skimage import data

import cosal_dask as cd
from cosal_dask.distances import local
from cosal_dask.search import ranking
from tests.pipeline.conftest import client  # noqa: F401

BACKDROPS = {"bricks": data.brick, "grass": data.grass, "gravel": data.gravel}


@pytest.fixture(scope="module")
def pasted(scenes, client, tmp_path_factory):  # noqa: F811
    """Each object on each backdrop, as `<object>-<backdrop>.png`, in a store without groups."""
    folder = tmp_path_factory.mktemp("pasted")
    for name, (images, masks) in scenes.items():
        for view, (place, backdrop) in zip((0, 2, 3), BACKDROPS.items(), strict=True):
            pixels = np.where(masks[view, ..., None], images[view], backdrop()[:224, :224, None])
            Image.fromarray(pixels).save(folder / f"{name}-{place}.png")
    location = tmp_path_factory.mktemp("store") / "out.zarr"
    cd.run(folder, location, group_by="none", client=client, progress=False)
    return folder, cd.open_store(location)


def test_neighbours_share_the_object_not_the_backdrop(pasted):
    folder, store = pasted
    for id in store.ids:
        for context in (False, True):
            found = store.neighbours(id, 2, context=context)
            assert {other.split("-")[0] for other, _ in found} == {id.split("-")[0]}
    np.testing.assert_array_equal(cd.embed([folder / store.ids[0]]), store.vectors(store.ids[:1]))
    ids = "badge-grass.png", "dahlia-grass.png", "dahlia-bricks.png"
    (same, other), (same_scene, other_scene) = (
        cdist(vectors[:1], vectors[1:])[0]
        for vectors in (store.vectors(ids), store.vectors(ids, by="scene"))
    )
    assert same_scene / other_scene < same / other - 0.05


def test_a_hit_shows_what_it_shares(pasted, scenes):
    folder, store = pasted
    hits = cd.search_store(store, (folder / "espresso-grass.png").read_bytes(), 9)
    assert (hits[0].id, hits[0].distance) == ("espresso-grass.png", 0)
    shares = [hit.mask.mean() / store.mask(hit.id).mean() for hit in hits]
    assert min(shares[:3]) > 0.8 and np.mean(shares[3:]) < 0.3
    assert store.arrays["local_tokens"] == ((32, 128), np.int8)


def test_rerank_takes_the_pair_step_too(pasted, monkeypatch):
    folder, store = pasted
    query, *others = store.ids
    found = cd.rerank(store, query, others, keep=0)
    assert found == [(hit.id, hit.distance) for hit in cd.search_store(store, query, 9)[1:]]
    as_files = cd.rerank(store, query, [folder / id for id in others], keep=0)
    assert [(path.name, distance) for path, distance in as_files] == found
    assert found != store.neighbours(query, 8)
    monkeypatch.setattr(ranking, "LOCAL_WEIGHT", 0)
    assert cd.rerank(store, query, others, keep=0) == store.neighbours(query, 8)


def test_examples_mean_what_they_have_in_common(pasted, scenes):
    def beside(*names):
        return np.hstack([scenes[name][0][view] for name, view in names])

    for name, others in (("dahlia", ("badge", "espresso")), ("badge", ("dahlia", "espresso"))):
        examples = [beside((name, 0), (others[0], 2)), beside((others[1], 3), (name, 2))]
        assert {hit.id.split("-")[0] for hit in cd.search_store(pasted[1], examples, 3)} == {name}


@given(st.integers(0, 99))
def test_the_local_distance_is_the_mean_best_match_both_ways(seed):
    tokens = np.random.default_rng(seed).normal(0, 25, (3, 32, 128)).astype(np.int8)
    products = [[a[:, :-2].astype(float) @ b[:, :-2].T for b in tokens] for a in tokens]
    best = np.array([[p.max(0).mean() + p.max(1).mean() for p in row] for row in products]) / 2
    expected = (1 - best / (200**2 * (1 + 3 * 0.6**2))).clip(0)
    for columns in (tokens, tokens.copy()):
        np.testing.assert_allclose(local.local_distances(tokens, columns), expected, atol=1e-5)

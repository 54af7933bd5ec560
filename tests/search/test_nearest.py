"""The array code, on each backend that can be had without a GPU, and on a GPU if there is one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

import cosal_dask as cd
from cosal_dask.distances import nearest
from cosal_dask.distances.communities import LARGEST, communities
from cosal_dask.distances.context import context_distances
from cosal_dask.distances.nearest import NONE, VectorTable, distances_in, rows_in
from cosal_dask.distances.shortlist import Shortlister
from cosal_dask.kernels import gpu_count, load_backend
from cosal_dask.search.update_tasks import dense_distances
from tests.kernels import strict
from tests.kernels.emulator import EmulatedCuda
from tests.search.vector_stores import brute_force, clustered

CPU = load_backend("cpu")


@pytest.fixture(params=["strict", "emulated", "cuda"])
def backend(request, monkeypatch):
    if request.param == "cuda":
        return load_backend("cuda") if gpu_count() else pytest.skip("needs a GPU")
    # These products are of small whole numbers, which no order of adding can round.
    monkeypatch.setattr(strict, "UNORDERED", strict.UNORDERED - {"matmul", "einsum"})
    return strict.StrictBackend() if request.param == "strict" else EmulatedCuda()


def lists_of(vectors, count=20):
    table, live = VectorTable([vectors]), np.ones(len(vectors), bool)
    found = nearest.exact_nearest(CPU, table, live, vectors, count + 1)
    return nearest.without(found, rows_in(found) == np.arange(len(found))[:, None])[:, :-1]


@given(st.lists(st.integers(1, 2500), min_size=1, max_size=3), st.integers(1, 60), st.booleans())
def test_exact_neighbours_with_dead_rows_and_ties(lengths, count, ties):
    random = np.random.default_rng(count)
    segments = [random.integers(-2 if ties else -99, 3, (n, 4), np.int8) for n in lengths]
    vectors = np.concatenate(segments)
    live, queries = random.random(len(vectors)) < 0.8, vectors[:5]
    found = nearest.exact_nearest(CPU, VectorTable(segments), live, queries, count)
    matrix = brute_force(queries, vectors)
    order = np.argsort(np.where(live, matrix, np.inf), kind="stable")[:, : min(count, live.sum())]
    np.testing.assert_array_equal(rows_in(found)[:, : order.shape[1]], order)
    assert (rows_in(found)[:, order.shape[1] :] == NONE).all()
    rescored = VectorTable(segments).scored(queries, rows_in(found)[:, ::-1])
    np.testing.assert_array_equal(np.sort(rescored), found)


def test_neighbours_are_scikit_learns():
    vectors = clustered(3000, 1)
    expected = NearestNeighbors(n_neighbors=20).fit(vectors.astype(float)).kneighbors()[0]
    np.testing.assert_allclose(distances_in(lists_of(vectors)) * 2**17, expected**2)


def test_every_device_finds_the_same(backend, scenes):
    table, live = VectorTable([clustered(2100, 1), clustered(50, 2)]), np.arange(2150) % 7 > 0
    rows, reach = np.arange(0, 2150, 200), np.full(2150, 0.05, np.float32)
    for function, *problem in [
        (nearest.exact_nearest, table, live, table.take(rows), 10),
        (nearest.exact_offers, table, rows, reach),
    ]:
        np.testing.assert_equal(function(backend, *problem), function(CPU, *problem))
    arrays = cd.detect([*scenes["red"][0][:2], scenes["white"][0][0]], "fused").arrays
    for metric, tolerance in [(None, 0), ("chi2", 1e-5), ("cosine", 0)]:
        found, expected = (dense_distances(b, arrays, arrays, metric) for b in (backend, CPU))
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("kind", ["clustered", "noise", "identical"])
def test_the_index_searches_as_hard_as_the_data_needs(kind):
    vectors = {
        "clustered": clustered(2000, 1),
        "noise": np.random.default_rng(0).integers(-20, 20, (2000, 200), np.int8),
        "identical": np.ones((2000, 144), np.int8),
    }[kind]
    table, live = VectorTable([vectors[:1800], vectors[1800:]]), np.arange(2000) % 9 > 0
    built = Shortlister.build(VectorTable(table.segments[:1]), live[:1800], 20)
    loaded = Shortlister.from_bytes(built.to_bytes(), built.effort)
    loaded.extend(table)
    found = loaded.nearest(table, live, vectors[::10], 20)
    truth = nearest.exact_nearest(CPU, table, live, vectors[::10], 20)
    assert live[rows_in(found)].all()
    assert np.mean(distances_in(found) <= distances_in(truth[:, -1:])) >= 0.98


def test_context_follows_a_chain_rather_than_jump_a_gap():
    chain = [(4 * step, 0) for step in range(1, 16)]
    beside = [(4 * step, -40) for step in range(-7, 8)]
    distances = context_distances(np.zeros((1, 2), np.int8), np.array(chain + beside, np.int8))
    assert brute_force([(0, 0)], chain).max() > brute_force([(0, 0)], beside).max()
    assert distances[:15].max() < distances[15:].min()


@given(st.integers(0, 300), st.integers(0, 30))
def test_context_ignores_order_and_keeps_copies_first(count, copies):
    query, others = np.split(clustered(count + 1, count), [1])
    candidates = np.concatenate([query, query + 1, others, others[:1].repeat(copies, axis=0)])
    distances = context_distances(query, candidates)
    assert distances[0] == 0
    assert np.isfinite(distances).all()
    assert (distances[1] < distances[2:]).all()
    np.testing.assert_array_equal(context_distances(query, candidates[::-1]), distances[::-1])


@pytest.mark.parametrize("sizes", [[1], [2], [3, 3], [2, 5, 12], [4] * 30, [15, 1, 15]])
def test_communities_are_the_clusters(sizes):
    random, expected = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    vectors = random.normal(0, 20, (len(sizes), 64))[expected]
    vectors += random.normal(0, 5, vectors.shape)
    labels = communities(lists_of(vectors.astype(np.int8)))
    np.testing.assert_array_equal(labels[:, None] == labels, expected[:, None] == expected)


def test_communities_are_bounded():
    labels = communities(lists_of(np.concatenate([clustered(900, 1), np.ones((300, 144), "i1")])))
    assert np.bincount(labels).max() <= LARGEST
    assert not set(labels[:900]) & set(labels[900:])

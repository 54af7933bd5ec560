"""The papers' equations, on cases worked out by hand or by another library."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import maximum_flow
from scipy.stats import norm, zscore
from skimage import data
from skimage.filters import threshold_isodata
from skimage.graph import RAG
from sklearn.cluster import KMeans

from cosal_dask.analysis.synthetic import disc_scenes
from cosal_dask.kernels import load_backend
from cosal_dask.saliency import scaling, segmentation
from cosal_dask.saliency.batch import Batch
from cosal_dask.saliency.cluster import layers as cluster
from cosal_dask.saliency.cluster.kmeans import farthest_points, kmeans
from cosal_dask.saliency.features import pixel_features
from cosal_dask.saliency.simrank import matching as simrank
from cosal_dask.saliency.simrank import superpixels
from cosal_dask.saliency.simrank.words import word_histograms

CPU = load_backend("cpu")
seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)
close = np.testing.assert_allclose


def batch_of(sizes, references=None, images=None):
    return Batch(CPU, images, np.array(sizes), np.array(references or sizes))


@given(seeds)
def test_kmeans_matches_scikit_learn(random):
    blobs = random.uniform(30, 220, (6, 4))[random.integers(0, 6, 600)]
    points = random.normal(blobs, 9).clip(0, 255).astype(np.uint8)
    start = farthest_points(CPU, points.T[None], 7)[:, 1:]
    expected = KMeans(6, init=start[0], n_init=1, max_iter=8, tol=0).fit(points.astype(float))
    close(kmeans(CPU, points.T[None], start, 8)[0], expected.cluster_centers_, atol=1e-3)


def test_cluster_statistics_and_contrast_cue():
    # Three points around (100, 100), one at a distance of 50 from there, and an empty cluster.
    points = np.array([[80, 100, 120, 130], [100, 100, 100, 140], [0] * 4, [0] * 4])
    clusters = cluster.summarise(CPU, CPU.label_moments(np.array([[0, 0, 0, 1]]), points[None], 3))
    close(clusters.variances, [[800 / 3, cluster.LEAST_VARIANCE, 0]], rtol=1e-4)
    close(cluster.contrast_cue(CPU, clusters)[0, :2], [50 / 4, 50 * 3 / 4])


def test_spatial_cue():
    labels, pixels = np.array([[0, 1, 1]]), np.array([4, 0, 1])  # of 3 x 3: centre, corner, edge
    bump = norm(scale=cluster.CENTRE_SIGMA).pdf
    expected = np.array([bump(0), bump(2**0.5 / 3) + bump(1 / 3)]) / bump(0)
    close(cluster.centre_bias_sums(CPU, labels, pixels, 3, 2)[0], expected, atol=0.004)


def test_corresponding_cue():
    # Shares (1/2, 1/2) have variance 0 and (1, 0) have 1/4; the third image is no reference.
    counts = np.float32([[5, 8], [5, 0], [90, 90]])
    close(cluster.corresponding_cue(batch_of([3], [2]), counts), [[1, 0.8]])


def test_cues_combine_as_a_product_of_normal_scores():
    first, second = np.float32([[1, 2, 6, 99]]), np.float32([[0.5, 0.1, 0.3, 99]])
    clusters = cluster.Clusters(np.float32([[3, 1, 2, 0]]), None, None)
    expected = norm.cdf(zscore(first[0, :3])) * norm.cdf(zscore(second[0, :3]))
    close(cluster.combine_cues(CPU, clusters, [first, second])[0], [*expected, 0], atol=3e-4)


@given(seeds)
def test_soft_assignment(random):
    points, centres = random.integers(0, 60, (700, 4)), random.uniform(0, 60, (5, 4))
    variances, values = np.array([70, 300, 0, 150, 90]), random.random(5)
    used = variances > 0
    likelihood = norm.pdf(
        np.linalg.norm(points[:, None] - centres[used], axis=2), 0, variances[used] ** 0.5
    )
    found = CPU.soft_assign(points.T[None], centres[None], variances[None], values[None])[0]
    close(found, likelihood @ values[used] / likelihood.sum(1), rtol=3e-4)


def test_calibration_keeps_order_and_cuts_below_the_isodata_threshold():
    random = np.random.default_rng(0)
    scores = np.sort(np.r_[0, 1, random.normal([0.2] * 800 + [0.7] * 200, 0.04)]).astype(np.float32)
    maps = scaling.calibrate(CPU, scores[None], stride=1)[0]
    assert (np.diff(maps) >= 0).all() and (maps[0], maps[-1]) == (0, 1)
    means = [
        side.mean()
        for side in np.split(scores, [np.searchsorted(scores, threshold_isodata(scores))])
    ]
    np.testing.assert_array_equal(maps > 0.5, scores > scaling.THRESHOLD_SHARE * np.mean(means))


def test_contrast_weights():
    image = np.uint8([[[0, 0, 0], [3, 4, 0]], [[0, 0, 0], [0, 0, 0]]])
    # Squared steps are 25, 0, 0, 25, so beta is 1 / 25.
    expected = [[[np.exp(-1), 0], [1, 0]], [[1, np.exp(-1)], [0, 0]]]
    close(CPU.contrast_weights(image[None])[0], expected, rtol=2e-4)


def exact_energy(costs, weights):
    """The least energy of Eq. 9, from SciPy's maximum flow."""
    node = np.arange(costs.size).reshape(costs.shape)
    source, sink = costs.size, costs.size + 1
    edges = [(source, node, (-costs).clip(0)), (node, sink, costs.clip(0))]
    for a, b, weight in (
        (node[:, :-1], node[:, 1:], weights[0, :, :-1]),
        (node[:-1], node[1:], weights[1, :-1]),
    ):
        edges += [(a, b, weight), (b, a, weight)]
    tails, heads, capacities = np.hstack(
        [np.reshape(np.broadcast_arrays(*e), (3, -1)) for e in edges]
    )
    graph = coo_array(
        (np.rint(capacities * 1e4).astype(np.int32), (tails.astype(int), heads.astype(int))),
        (sink + 1,) * 2,
    )
    return maximum_flow(graph.tocsr(), source, sink).flow_value / 1e4


@pytest.mark.parametrize(("rounds", "excess"), [(segmentation.ROUNDS, 0.02), (2000, 1e-4)])
@pytest.mark.parametrize("seed", range(3))
def test_masks_reach_the_energy_of_an_exact_cut(seed, rounds, excess):
    images, truth = disc_scenes(1, 48, seed)
    maps = np.random.default_rng(seed).normal(0.3 + 0.4 * truth, 0.25).astype(np.float32)
    costs, weights = segmentation.label_costs(CPU, maps)[0], 2 * CPU.contrast_weights(images)[0]
    mask = segmentation.segment(CPU, images, maps, 2, rounds)[0]
    cut = (weights[0, :, :-1] * np.diff(mask, axis=1)).sum() + (
        weights[1, :-1] * np.diff(mask, axis=0)
    ).sum()
    energy = costs[mask].sum() - costs[costs < 0].sum() + cut
    assert energy == pytest.approx(exact_energy(costs, weights), rel=excess)
    assert (mask == truth[0]).mean() > 0.99


def test_superpixels_follow_edges_and_know_their_neighbours():
    images, truth = disc_scenes(1)
    images = np.concatenate([images, data.astronaut()[None, ::4, ::4]])
    features = pixel_features(CPU, images, 1.0)
    regions = superpixels.slic(CPU, features, 128)
    inside = regions.means(CPU, np.float32([truth[0].ravel()] * 2))[0]
    assert np.minimum(inside, 1 - inside).max() < 0.02
    touching = np.eye(superpixels.COUNT, dtype=bool)
    for a, b in RAG(regions.labels[0].reshape(128, 128).astype(int), connectivity=1).edges:
        touching[a, b] = touching[b, a] = True
    assert touching[regions.adjacent[0]].all()
    assert regions.adjacent[0].sum() > 0.9 * (touching.sum() - superpixels.COUNT)
    close([regions.areas.sum(1), regions.border.sum(1)], 1, rtol=1e-5)
    words = word_histograms(batch_of([2], images=images), features, regions)
    assert words.shape[2] == 100
    close(words.sum(2)[regions.areas > 0.002], 1, rtol=1e-5)


def test_affinity():
    words, positions = (
        np.float32([[[1, 0], [0.5, 0.5], [0, 0]]]),
        np.float32([[[0, 0], [0.3, 0.4], [0, 0]]]),
    )
    between = np.exp(-simrank.ALPHA * (0.25 / 1.5 + 0.25 / 0.5) - simrank.BETA * 0.25)
    found = simrank.affinities(CPU, words, positions, words, positions)[0]
    close(found, [[1, between, 0], [between, 1, 0], [0, 0, 0]], rtol=1e-5)


@given(seeds)
def test_matching_solves_the_problem_with_dummy_nodes(random):
    size = 25
    across = random.random((size, size), np.float32) ** 8 * 0.88 + 0.12
    padded = np.full((2 * size, 2 * size), simrank.ETA * np.median(across[::5, ::5]))
    padded[:size, :size], padded[size:, size:] = across, 0
    chosen = np.zeros_like(padded, bool)
    chosen[linear_sum_assignment(padded, maximize=True)] = True
    expected = across * chosen[:size, :size] * (across > simrank.TAU)
    np.testing.assert_array_equal(simrank.reliable_matches(CPU, across[None])[0], expected)


def test_propagation_is_equation_3(monkeypatch):
    # The path a0 - a1 - b0 - b1. N(a0) = {a1} and N(b0) = {a1, b1}, so one round gives
    # S(a0, b0) = gamma (1 + 0) / 2, S(a0, b1) = gamma S(a1, b0), S(a1, b0) = gamma (1 + 1 + 1) / 4.
    monkeypatch.setattr(simrank, "ROUNDS", 1)
    linked = np.float32([[[0, 1], [1, 0]]])
    found = simrank.propagate(CPU, linked, linked, np.float32([[[0, 0], [1, 0]]]))[0]
    close(found, simrank.GAMMA * np.array([[0.5, 1], [0.75, 0.5]]), rtol=1e-5)


def test_foreground_likelihood():
    across, ones = np.float32([[[1, 2], [0, 1]]]), np.ones((1, 2), np.float32)
    close(simrank.foreground_likelihood(CPU, across, ones, ones), [[1 + 2 * 3, 3]])


@given(seeds)
def test_cohesiveness_and_compactness(random):
    g, at = random.random(9), random.uniform(0.3, 0.7, (9, 2))
    regions = superpixels.Superpixels(None, np.full((1, 9), 1 / 9), None, at[None], None, None)
    together = np.exp(np.outer(g, g))
    cohesive, variances = [], []
    for i in range(9):
        near = np.exp(-((at - at[i]) ** 2).sum(1) / (2 * simrank.SIGMA_P**2))
        cohesive.append(np.average(together[i], weights=near))
        mean = np.average(at, 0, together[i])
        variances.append(np.average(((at - mean) ** 2).sum(1), weights=together[i]))
    close(simrank.cohesiveness(CPU, together[None], regions)[0], cohesive, rtol=1e-4)
    close(simrank.spatial_variance(CPU, together[None], regions)[0], variances, rtol=1e-4)


def test_partners():
    pairs, sides = simrank.partners(batch_of([1, 2, 4], [1, 2, 3]))
    assert pairs.shape[1] == 1 + 1 + 3 + 2
    np.testing.assert_array_equal(pairs.T.ravel()[sides], [range(7)] * 2)
    met = np.sort(pairs.T.ravel()[sides ^ 1].T).tolist()
    assert met == [[0, 0], [2, 2], [1, 1], [4, 5], [3, 5], [3, 4], [4, 5]]

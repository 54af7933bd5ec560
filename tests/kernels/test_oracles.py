"""Each primitive against an independent implementation."""

import cv2
import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist
from skimage import data
from skimage.color import rgb2lab
from skimage.filters import gabor_kernel, threshold_isodata
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.preprocessing import minmax_scale, normalize

from cosal_dask.kernels import load_backend
from tests.kernels.emulator import EmulatedCuda

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


@pytest.fixture(scope="module", params=["cpu", "emulated cuda"])
def backend(request):
    return load_backend("cpu") if request.param == "cpu" else EmulatedCuda()


def random_graph(random, nodes, density):
    upper = np.triu(random.random((nodes, nodes)) < density, 1) * random.uniform(
        0.1, 1, (nodes, nodes)
    )
    return (upper + upper.T).astype(np.float32)


def test_lab(backend):
    levels = np.linspace(0, 255, 32).astype(np.uint8)
    image = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(1, 128, 256, 3)
    found = backend.lab(image)[0].T - np.array([0, 128, 128])
    assert np.abs(found - rgb2lab(image[0]).reshape(-1, 3)).max() < 0.8


def test_gabor_energy(backend):
    grey = data.brick()[:128, :128]
    half = grey.reshape(64, 2, 64, 2).mean((1, 3))
    power = 0
    for angle in np.arange(8) * np.pi / 8:
        wave, envelope = (gabor_kernel(f, angle, sigma_x=2.24, sigma_y=2.24) for f in (0.25, 0))
        wave = wave - envelope * wave.sum() / envelope.sum()
        power = power + np.abs(ndimage.convolve(half.astype(complex), wave, mode="nearest")) ** 2
    found = backend.gabor_energy(np.stack([grey, np.full_like(grey, 200)]))
    assert np.abs(found[0] - np.sqrt(power)).mean() < 0.06 * np.sqrt(power).mean()
    assert found[1].max() < 1e-3


def test_blur(backend):
    plane = np.random.default_rng(0).random((20, 31), np.float32)
    taps = np.array([1, 4, 6, 4, 1]) / 16
    expected = cv2.sepFilter2D(plane, -1, taps, taps, borderType=cv2.BORDER_REPLICATE)
    np.testing.assert_allclose(backend.blur(plane[None])[0], expected, atol=1e-6)


@given(seeds, st.integers(1, 9), st.integers(1, 256), st.integers(1, 1200))
def test_nearest_centre_and_moments(backend, random, dimensions, clusters, count):
    points = random.integers(0, 256, (count, dimensions))
    centres = random.integers(0, 256, (clusters, dimensions))
    labels = backend.nearest_centre(points.T[None], centres[None])[0]
    np.testing.assert_array_equal(labels, cdist(points, centres, "sqeuclidean").argmin(1))
    columns = np.column_stack([np.ones(count, int), points, (points**2).sum(1)])
    expected = np.eye(clusters, dtype=int)[labels].T @ columns
    np.testing.assert_array_equal(
        backend.label_moments(labels[None], points.T[None], clusters)[0], expected
    )


def test_moments_of_a_whole_white_image_do_not_overflow(backend):
    count = 224 * 224
    found = backend.label_moments(np.zeros((1, count)), np.full((1, 9, count), 255), 1)
    assert found[0, 0].tolist() == [count, *[255 * count] * 9, 9 * 255**2 * count]


@given(seeds, st.integers(1, 20), st.integers(1, 20))
def test_chi_squared(backend, random, rows, columns):
    a, b = (random.random((n, 30)) * (random.random((n, 30)) < 0.3) for n in (rows, columns))
    found = backend.chi_squared(a[None], b[None])[0]
    np.testing.assert_allclose(found, -additive_chi2_kernel(a, b), atol=1e-5)


@given(
    seeds,
    st.sampled_from([1, 2, 7, 40, 144]),
    st.sampled_from([0, 0.1, 1]),
    st.sampled_from([2, 1024]),
)
def test_best_matching(backend, random, size, density, levels):
    gains = (
        random.integers(0, levels + 1, (size, size))
        / levels
        * (random.random((size, size)) < density)
    )
    columns = backend.best_matching(gains[None])[0]
    assert sorted(columns) == list(range(size))
    assert (
        gains[range(size), columns].sum()
        == gains[linear_sum_assignment(gains, maximize=True)].sum()
    )


@given(seeds, st.integers(2, 30))
def test_simrank_converges_to_networkx(backend, random, nodes):
    graph = random_graph(random, nodes, 0.25)
    expected = nx.simrank_similarity(
        nx.from_numpy_array(graph), importance_factor=0.8, tolerance=1e-8
    )
    expected = [[expected[a][b] for b in range(nodes)] for a in range(nodes)]
    np.testing.assert_allclose(backend.simrank(graph[None], 0.8, 60)[0], expected, atol=2e-4)


@given(seeds, st.integers(1, 40), st.sampled_from([0.05, 0.3]))
def test_shortest_paths(backend, random, nodes, density):
    graph = random_graph(random, nodes, density)
    found = backend.shortest_paths(
        np.where((graph > 0) | np.eye(nodes, dtype=bool), graph, 1e10)[None]
    )
    np.testing.assert_allclose(found[0].clip(0, 1e9), shortest_path(graph).clip(0, 1e9), rtol=1e-5)


@given(seeds, st.integers(1, 300), st.sampled_from([1, 4, 17, 144, 1500]))
def test_sums(backend, random, rows, columns):
    matrix, vector = random.random((rows, columns)), random.random(columns)
    np.testing.assert_allclose(
        backend.dot(matrix[None], vector[None])[0], matrix @ vector, rtol=1e-5
    )
    found = backend.segment_sums(matrix, [0, rows // 2], [rows, rows - rows // 2])
    np.testing.assert_allclose(found, [matrix.sum(0), matrix[rows // 2 :].sum(0)], rtol=1e-5)


@given(seeds)
def test_histogram_and_lookup(backend, random):
    codes, weights = random.integers(0, 700, (2, 900)), random.integers(0, 256, (2, 900))
    counts = backend.histogram(codes, 700)
    np.testing.assert_array_equal(counts[1], np.bincount(codes[1], minlength=700))
    np.testing.assert_array_equal(
        backend.histogram(codes, 700, weights)[1], np.bincount(codes[1], weights[1], 700)
    )
    np.testing.assert_array_equal(
        backend.lookup(codes, counts), np.take_along_axis(counts, codes, 1)
    )


@given(seeds, st.integers(2, 700))
def test_rows_on_a_common_scale(backend, random, length):
    rows = np.float32(random.normal(0, 3, (3, length)))
    rows[0] = 0
    np.testing.assert_allclose(backend.stretch(rows), minmax_scale(rows, axis=1), atol=1e-5)
    np.testing.assert_allclose(backend.with_length(rows, 2), 2 * normalize(rows), atol=1e-5)
    scores = backend.normal_scores(rows + 5, np.ones_like(rows))
    np.testing.assert_allclose(scores[1:], stats.norm.cdf(stats.zscore(rows[1:], 1)), atol=1e-4)
    assert (scores[0] == 0.5).all()


@given(seeds)
def test_midway_threshold(backend, random):
    row = np.float32(np.r_[random.normal(0.2, 0.05, 600), random.normal(0.7, 0.05, 90)])
    found = backend.midway_threshold(row[None], 0.4, 4)[0]
    assert found == pytest.approx(threshold_isodata(row, 4096), abs=1e-3)


@given(seeds)
def test_farthest_points_and_label_means(backend, random):
    points = random.integers(0, 256, (1, 4, 100), np.uint8)
    centres = backend.farthest_points(points, 5)[0]
    np.testing.assert_array_equal(centres[0], points[0].mean(axis=1) // 1)
    for k in range(1, 5):
        farthest = cdist(points[0].T, centres[:k]).min(axis=1).argmax()
        np.testing.assert_array_equal(centres[k], points[0, :, farthest])
    labels = random.integers(0, 3, (1, 100), np.uint8)
    means = backend.label_means(backend.label_moments(labels, points, 4), -1.0)[0]
    expected = [ndimage.mean(values, labels[0], range(3)) for values in points[0]]
    np.testing.assert_allclose(means, [*np.transpose(expected), [-1] * 4], rtol=1e-6)

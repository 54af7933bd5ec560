"""Eq. 11 and 12 as printed, wherever a user can ask for them."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import distance as scipy_distance
from skimage import data
from sklearn.metrics.pairwise import additive_chi2_kernel

import cosal_dask as cd
from cosal_dask.cli import main
from cosal_dask.distances.descriptors import describe_regions
from cosal_dask.distances.robust import chi_squared, robust_distances
from cosal_dask.kernels import load_backend

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


def chi2(a, b):
    return sum((x - y) ** 2 / (x + y) for x, y in zip(a, b, strict=True) if x + y) / 2


def from_the_paper(images, maps, masks, base=chi2):
    """Pixel by pixel, for one pair."""
    rates, distances = [], []
    for regions in (masks > 0, masks == 0):
        pixels = [image[region] for image, region in zip(images, regions, strict=True)]
        counts = [np.histogramdd(p, 8, [(0, 256)] * 3)[0].ravel() / len(p) for p in pixels]
        rates.append(regions.sum() * maps[regions].mean())
        distances.append(base(*counts))
    return np.dot(rates, distances) / sum(rates)


def regions_of(images, maps, masks):
    backend, masks = load_backend("cpu"), np.array(masks, bool)
    codes = backend.pixel_codes(np.array(images, np.uint8), masks)[0]
    return describe_regions(backend, codes, np.array(maps, np.float32), masks)


def test_a_case_worked_out_on_paper():
    # Foregrounds: {red, red} and {red, green}, so D = (1/4 / 3/2 + 1/4 / 1/2) / 2 = 1/3.
    # Backgrounds: all blue and all green, so D = 1.
    # r_f = 4 pixels x mean 0.8 = 3.2; r_b = 4 pixels x mean 0.2 = 0.8.
    found = regions_of(
        [[[RED, RED], [BLUE, BLUE]], [[RED, GREEN], [GREEN, GREEN]]],
        [[[1.0, 0.8], [0.1, 0.3]], [[0.8, 0.6], [0.4, 0.0]]],
        [[[1, 1], [0, 0]]] * 2,
    )
    expected = 0.8 / 3 + 0.2 * 1
    np.testing.assert_allclose(robust_distances(found, found), [[0, expected], [expected, 0]], 1e-6)
    largest_gap = robust_distances(found, found, lambda a, b: np.abs(a - b).max())
    assert largest_gap[0, 1] == pytest.approx(0.8 * 0.5 + 0.2 * 1)


def test_an_empty_region_stands_for_the_whole_image():
    found = regions_of(
        [[[RED, RED]] * 2, [[RED, RED]] * 2, [[BLUE, BLUE]] * 2],
        [np.zeros((2, 2)), np.ones((2, 2)), np.zeros((2, 2))],
        [np.zeros((2, 2)), np.ones((2, 2)), np.zeros((2, 2))],
    )
    assert robust_distances(found, found).tolist() == [[0, 0, 1], [0, 0, 1], [1, 1, 0]]


@given(st.integers(1, 9), st.sampled_from([1, 7, 256, 300]), st.integers(0, 99))
def test_chi_squared_is_scikit_learns(rows, columns, seed):
    random = np.random.default_rng(seed)
    a, b = (random.dirichlet([0.05] * 64, n).round(5).astype(np.float32) for n in (rows, columns))
    found = chi_squared(load_backend("cpu"), a, b)
    np.testing.assert_allclose(found, -additive_chi2_kernel(a, b) / 2, atol=2e-6)


@pytest.mark.parametrize(
    ("metric", "base"),
    [
        ("chi2", chi2),
        ("hellinger", lambda a, b: np.sqrt(1 - np.sqrt(a * b).sum())),
        ("intersection", lambda a, b: 1 - np.minimum(a, b).sum()),
        ("cosine", scipy_distance.cosine),
        (scipy_distance.chebyshev, scipy_distance.chebyshev),
    ],
)
def test_a_pair_and_a_result(metric, base):
    pair = data.astronaut(), data.coffee()
    result = cd.detect(pair, "fused")
    arrays = result.arrays
    expected = from_the_paper(result.images, arrays["maps"] / 255, arrays["masks"], base)
    assert cd.robust_distance(*pair, metric, "fused") == pytest.approx(expected, abs=5e-4)
    assert result.printed_distances(metric)[1, 0] == pytest.approx(expected, abs=5e-4)


def test_the_object_counts_for_more_than_the_background(scenes):
    red, yellow = scenes["red"][0], scenes["yellow"][0]
    assert cd.robust_distance(red[0], red[0]) == 0
    near, far = (cd.robust_distance(red[0], other, method="fused") for other in (red[1], yellow[0]))
    assert near < far
    assert cd.robust_distance(red[0], red[1], None) == cd.detect(red[:2]).distances[0, 1]
    with pytest.raises(cd.CosalError, match="unknown metric 'chi'"):
        cd.robust_distance(red[0], red[1], "chi")


def test_a_stored_group_and_the_dense_matrix(photo_store, scenes, tmp_path):
    location = shutil.copytree(photo_store, tmp_path / "out.zarr")
    assert main(["distances", str(location), "--dense", "--metric", "chi2"]) == 0
    store, images = cd.open_store(location), cd.detect(scenes["red"][0][:5], "fused").images
    stored, matrix = store.read("red"), store.group_distances("red", metric="chi2")
    for pair in ([0, 1], [4, 2]):
        expected = from_the_paper(images[pair], stored["maps"][pair] / 255, stored["masks"][pair])
        # These maps' faint backgrounds round to 0 in the store; Eq. 11 was summed before that.
        assert matrix[*pair] == pytest.approx(expected, abs=5e-3)
    np.testing.assert_allclose(store.dense_distances()[:5, :5], matrix, atol=1e-6)
    ranked = dict(cd.rerank(store, "red/a.png", store.ids, metric="chi2"))
    np.testing.assert_allclose(
        [ranked[id] for id in store.ids], store.dense_distances()[0], 0, 1e-6
    )

    cd.update_distances(location, dense=True, metric=scipy_distance.chebyshev)
    by_name = store.group_distances("red", metric=scipy_distance.chebyshev)
    np.testing.assert_array_equal(store.dense_distances(slice(5))[:, :5], by_name)
    cd.update_distances(location, dense=True)
    np.testing.assert_array_equal(store.dense_distances()[:5, :5], store.group_distances("red"))

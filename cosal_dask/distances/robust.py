"""The robust image distance as Fu, Cao and Tu print it (Eq. 11 and 12), with any base metric."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cosal_dask.distances.descriptors import REGION_ARRAYS, By, vectors_name
from cosal_dask.distances.vectors import Descriptors, Distances, distance_matrix
from cosal_dask.errors import UsageError
from cosal_dask.kernels import Array, Backend, load_backend

Histogram = NDArray[np.float32]
Metric: TypeAlias = str | Callable[[Histogram, Histogram], float]

TILE = 256  # columns whose histograms fit a core's cache, or occupy one block of a GPU
ROUNDING = 1e-6  # what float32 leaves of the chi-squared distance between equal histograms


def measure_for(
    metric: Metric | None, by: By = "object"
) -> tuple[tuple[str, ...], Callable[[Descriptors, Descriptors], Distances]]:
    """The stored arrays to read, and their distances: the default, or Eq. 12 on `metric`."""
    name = vectors_name(by)
    if metric is None:
        return (name,), partial(distance_matrix, name=name)
    if by != "object":
        raise UsageError("a metric compares objects and backgrounds, so it cannot go by the scene")
    base_metric(metric, load_backend("cpu"))
    return REGION_ARRAYS, partial(robust_distances, metric=metric)


def robust_distances(
    rows: Descriptors, columns: Descriptors, metric: Metric = "chi2", backend: Backend | None = None
) -> Distances:
    """Eq. 12 from each image of `rows` to each of `columns`. Only "chi2" uses a GPU."""
    if backend is None or metric != "chi2":
        backend = load_backend("cpu")
    base = base_metric(metric, backend)
    foreground, background = map(base, region_histograms(rows), region_histograms(columns))
    left, right = (backend.to_device(side["saliency_sums"].T) for side in (rows, columns))
    # Eq. 11: a region's size times its mean co-saliency is the sum of its co-saliency.
    share = left[0][:, None] + right[0]
    share /= (left[0] + left[1] + 1e-12)[:, None] + (right[0] + right[1])
    foreground -= background
    foreground *= share
    foreground += background
    return np.asarray(backend.to_host(foreground), np.float32)


def region_histograms(descriptors: Descriptors) -> list[Histogram]:
    """Foreground and background, each summing to 1. An empty region takes the whole image's."""
    regions = [descriptors[name].astype(np.float32) for name in ("foreground", "background")]
    whole = regions[0] + regions[1]
    for counts in regions:
        empty = ~counts.any(axis=1)
        counts[empty] = whole[empty]
        counts /= counts.sum(axis=1, keepdims=True)
    return regions


def base_metric(metric: Metric, backend: Backend) -> Callable[[Any, Any], Any]:
    """A function of histograms (r, bins) and (c, bins) that gives their distances (r, c)."""
    if metric == "chi2":
        return partial(chi_squared, backend)
    from scipy.spatial.distance import cdist

    if metric == "hellinger":
        return lambda a, b: cdist(np.sqrt(a / 2), np.sqrt(b / 2))
    if metric == "intersection":
        return lambda a, b: cdist(a, b, "cityblock") / 2
    if callable(metric) or metric in ("cosine", "euclidean", "cityblock", "jensenshannon"):
        return partial(cdist, metric=metric)
    raise UsageError(
        f"unknown metric {metric!r}: choose chi2, hellinger, intersection, cosine, euclidean, "
        "cityblock or jensenshannon, or pass a function of two histograms"
    )


def chi_squared(backend: Backend, rows: Histogram, columns: Histogram) -> Array:
    """Half the sum of (a - b)^2 / (a + b), from 0 to 1, on the device."""
    xp, bins, width = backend.xp, rows.shape[1], min(TILE, len(columns))
    tiles = xp.zeros((-(-len(columns) // width), width, bins), np.float32)
    tiles.reshape(-1, bins)[: len(columns)] = backend.to_device(columns)
    left = backend.to_device(rows)

    def against(tiles: Array) -> Array:
        found = backend.chi_squared(xp.broadcast_to(left, (len(tiles), *left.shape)), tiles)
        found *= (found > 2 * ROUNDING) * np.float32(0.5)
        return found

    found = backend.in_slabs(against, 4 * bins * (len(rows) + width), tiles)
    return found.transpose(1, 0, 2).reshape(len(rows), -1)[:, : len(columns)]

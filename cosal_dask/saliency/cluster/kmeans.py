"""Lloyd's K-means on many sets of points at once."""

import numpy as np

from cosal_dask.kernels import Array, Backend

CANDIDATES = 128
UNUSED = 1e6  # where a centre goes so that no point chooses it


def kmeans(backend: Backend, points: Array, start: Array, rounds: int) -> Array:
    """Centres (n, k, d) for byte points (n, d, p), from the centres `start`."""
    points, centres = backend.to_device(points), start.astype(np.float32)
    for _ in range(rounds):
        labels = backend.nearest_centre(points, centres)
        moments = backend.label_moments(labels, points, centres.shape[1])
        centres = backend.label_means(moments, centres)
    return centres


def farthest_points(backend: Backend, points: Array, count: int) -> Array:
    """Starting centres that give rare colours a cluster: each is the point farthest from the rest.

    Only the leading points compete, so that a stray pixel seldom wins.
    """
    return backend.farthest_points(points[:, :, :CANDIDATES], count)


def leading_points(points: Array, count: int) -> Array:
    """The first points of each set as starting centres; samples are already well scattered."""
    return points[:, :, :count].transpose(0, 2, 1).astype(np.float32)

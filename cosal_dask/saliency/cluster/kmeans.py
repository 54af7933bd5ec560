"""Lloyd's K-means on many sets of points at once."""

import numpy as np

from cosal_dask.kernels import Array, Backend

CANDIDATES = 128
UNUSED = 1e6  # where a centre goes so that no point chooses it


def label_means(backend: Backend, moments: Array, fallback: Array | float) -> Array:
    """The mean point of each label, from `label_moments`; `fallback` where it has no point."""
    moments = moments.astype(np.float32)
    sizes = moments[..., :1]
    return backend.xp.where(sizes > 0, moments[..., 1:-1] / backend.xp.maximum(sizes, 1), fallback)


def kmeans(backend: Backend, points: Array, start: Array, rounds: int) -> Array:
    """Centres (n, k, d) for byte points (n, d, p), from the centres `start`."""
    points, centres = backend.to_device(points), start.astype(np.float32)
    for _ in range(rounds):
        labels = backend.nearest_centre(points, centres)
        moments = backend.label_moments(labels, points, centres.shape[1])
        centres = label_means(backend, moments, centres)
    return centres


def farthest_points(backend: Backend, points: Array, count: int) -> Array:
    """Starting centres that give rare colours a cluster: each is the point farthest from the rest.

    Only the leading points compete, so that a stray pixel seldom wins.
    """
    xp, candidates = backend.xp, points[:, :, :CANDIDATES].astype(np.int32)
    sets = xp.arange(len(points))
    chosen, gap = [candidates.sum(axis=2) // candidates.shape[2]], np.iinfo(np.int32).max
    while len(chosen) < count:
        gap = xp.minimum(gap, ((candidates - chosen[-1][..., None]) ** 2).sum(axis=1))
        chosen.append(candidates[sets, :, gap.argmax(axis=1)])
    return xp.stack(chosen, axis=1).astype(np.float32)


def leading_points(points: Array, count: int) -> Array:
    """The first points of each set as starting centres; samples are already well scattered."""
    return points[:, :, :count].transpose(0, 2, 1).astype(np.float32)

"""What an image's border says about its background, on the graph of its superpixels.

The cues are boundary connectivity with its weighted contrast (Zhu, Liang, Wei and Sun, 2014) and
geodesic distance to the border (Wei, Wen, Zhu and Sun, 2012).
"""

import numpy as np

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.simrank.superpixels import COUNT, Superpixels, squared_distances

CHANNEL_WEIGHTS = np.array([0.7, 1, 1, 1], np.float32)  # shading matters less than hue and texture
NOISE = 1.0  # colour steps this small cost a path nothing
COLOUR_SIGMA = 10.0
CONTRAST_SIGMA = 0.4  # reach of contrast, as a share of the side
FARTHEST = 200.0
NO_EDGE = 1e10
FULL_CONTACT = 4  # regions that touch less count as neighbours in part: a stray pixel opens no path
GEODESIC_WEIGHT = 2.0
SMOOTHING_SIGMA = 7.0
SMOOTHING_ROUNDS = 8


def colour_distances(backend: Backend, regions: Superpixels) -> Array:
    colours = regions.colours * backend.to_device(CHANNEL_WEIGHTS)
    return backend.xp.sqrt(squared_distances(colours, colours))


def similarity(backend: Backend, distances: Array, sigma: float) -> Array:
    # The cap keeps exp clear of subnormal floats, which are slow.
    return backend.xp.exp(backend.xp.minimum(distances, 8 * sigma) ** 2 / (-2 * sigma**2))


def adjacency(backend: Backend, regions: Superpixels) -> Array:
    return backend.xp.minimum(regions.contact.astype(np.float32) / FULL_CONTACT, 1)


def boundary_cues(backend: Backend, regions: Superpixels, distances: Array) -> Array:
    """A weighted sum of two cues that are high for regions cut off from the border."""
    xp = backend.xp
    missing = (~(regions.adjacent | xp.eye(COUNT, dtype=bool))).astype(np.float32)
    toll = 2 * COLOUR_SIGMA * (1 - adjacency(backend, regions)) * regions.adjacent
    geodesic = backend.shortest_paths(xp.maximum(distances - NOISE, 0) + toll + NO_EDGE * missing)

    same_surface = similarity(backend, geodesic, COLOUR_SIGMA)
    area = backend.dot(same_surface, regions.areas) + 1e-9
    connectivity = 4 * backend.dot(same_surface, regions.border) / xp.sqrt(area)
    enclosed = xp.exp(connectivity**2 / -2)
    near = xp.exp(
        squared_distances(regions.positions, regions.positions) / (-2 * CONTRAST_SIGMA**2)
    )
    contrast = backend.dot(distances * near, (1 - enclosed) * regions.areas) * enclosed

    inland = FARTHEST * (regions.border == 0).astype(np.float32)
    to_border = xp.minimum((geodesic + inland[:, :, None]).min(axis=1), FARTHEST)
    exists = regions.areas > 0
    contrast, to_border = (backend.stretch(cue * exists) for cue in (contrast, to_border))
    return contrast + GEODESIC_WEIGHT * to_border


def smooth(backend: Backend, regions: Superpixels, distances: Array, scores: Array) -> Array:
    """Pull each score towards those of like-coloured neighbours (Jacobi's iteration)."""
    links = similarity(backend, distances, SMOOTHING_SIGMA) * adjacency(backend, regions)
    weight, smoothed = 1 + backend.total(links), scores
    for _ in range(SMOOTHING_ROUNDS):
        smoothed = (scores + backend.dot(links, smoothed)) / weight
    return smoothed

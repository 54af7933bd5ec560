"""Co-saliency by propagating superpixel affinities (Tan, Wan, Feng and Pun, 2013).

Equation numbers are the paper's. It handles pairs; in a group, each image meets two partners.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.batch import Batch
from cosal_dask.saliency.simrank.superpixels import (
    COUNT,
    MATRIX_BYTES,
    Superpixels,
    squared_distances,
)

ALPHA = 1.0  # weight of colour in Eq. 1
BETA = 4.0  # weight of position in Eq. 1, with the image's side as the unit
ETA = 1.0  # worth of a dummy node, in median affinities
TAU = 0.2  # the least affinity of a match that is kept
GAMMA = 0.8  # SimRank's decay
ROUNDS = 3
SIGMA_P = 0.07  # reach of cohesiveness, as a share of the side
MEDIAN_STRIDE = 5


def affinities(
    backend: Backend, words: Array, positions: Array, other_words: Array, other_positions: Array
) -> Array:
    """Eq. 1, with alpha and beta in the exponents. A region without words is like no other."""
    exponent = -ALPHA * backend.chi_squared(words, other_words)
    exponent -= BETA * squared_distances(positions, other_positions)
    exists, other_exists = (backend.total(w) > 0 for w in (words, other_words))
    return backend.xp.exp(exponent) * (exists[:, :, None] & other_exists[:, None])


def reliable_matches(backend: Backend, across: Array) -> Array:
    """The affinities that survive Eq. 2's matching and the threshold tau; zero elsewhere.

    Leaving two regions to dummy nodes earns 2 eta median, so Eq. 2's padded problem has the same
    solution as this one of half the size, on each pair's gain over that.
    """
    xp = backend.xp
    sample = xp.sort(across[:, ::MEDIAN_STRIDE, ::MEDIAN_STRIDE].reshape(len(across), -1), axis=1)
    gains = xp.maximum(across - 2 * ETA * sample[:, sample.shape[1] // 2, None, None], 0)
    chosen = backend.best_matching(gains)[..., None] == xp.arange(across.shape[2], dtype=np.int32)
    return across * (chosen & (gains > 0) & (across > TAU))


def propagate(backend: Backend, first: Array, second: Array, matches: Array) -> Array:
    """Eq. 3 on a pair's graph, with neighbours weighted by affinity; the block across images."""
    xp, size = backend.xp, first.shape[1]
    graph = xp.empty((len(first), 2 * size, 2 * size), np.float32)
    graph[:, :size, :size], graph[:, size:, size:] = first, second
    graph[:, :size, size:], graph[:, size:, :size] = matches, matches.transpose(0, 2, 1)
    return backend.simrank(graph, GAMMA, ROUNDS)[:, :size, size:]


def foreground_likelihood(backend: Backend, across: Array, prior: Array, other: Array) -> Array:
    """Eq. 4 and 5, each region counted by its prior. The normaliser Z is left to the caller."""
    model = other * backend.dot(across.transpose(0, 2, 1), prior)
    return backend.dot(across, model)


def cohesiveness(backend: Backend, together: Array, regions: Superpixels) -> Array:
    """Eq. 6, given `together` = exp(g(i) g(k)), each region counted by its area."""
    apart = squared_distances(regions.positions, regions.positions)
    near = backend.xp.exp(apart / (-2 * SIGMA_P**2))
    return backend.dot(together * near, regions.areas) / (backend.dot(near, regions.areas) + 1e-20)


def spatial_variance(backend: Backend, together: Array, regions: Superpixels) -> Array:
    """Eq. 7, as the mean square less the squared mean."""
    weight = backend.dot(together, regions.areas)
    y, x = regions.positions[..., 0] - 0.5, regions.positions[..., 1] - 0.5
    mean_y, mean_x, mean_square = (
        backend.dot(together, regions.areas * value) / weight for value in (y, x, y * y + x * x)
    )
    return mean_square - mean_y**2 - mean_x**2


def co_saliency(backend: Backend, likelihood: Array, regions: Superpixels) -> Array:
    """Eq. 8 in [0, 1], with g rescaled to [0, 1] and a low variance scoring high."""
    g = backend.xp.sqrt(backend.stretch(likelihood))
    together = backend.xp.exp(g[:, :, None] * g[:, None])
    compactness = backend.stretch(-spatial_variance(backend, together, regions))
    return backend.stretch(backend.stretch(cohesiveness(backend, together, regions)) + compactness)


def partners(batch: Batch) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The pairs (2, p) to match, and each image's two sides (2, n), as 2 * pair + side.

    References sit on a ring in order of brightness, and meet those a third of the way round, whose
    scenes are likelier to differ. One pair serves both its images. Any other image is seated by its
    brightness too, and leaves its partners unchanged. An image alone is its own partner.
    """
    image, count = np.arange(len(batch.group)), batch.references[batch.group]
    keys, seats = np.broadcast_to(batch.keys, len(image)), np.arange(int(count.max()))
    seated = keys[batch.starts[batch.group, None] + seats % count[:, None]]
    darker = ((seated < keys[:, None]) & (seats < count[:, None])).sum(axis=1)
    seat = np.where(batch.is_reference, batch.rank, darker)
    step = np.maximum(count // 3, 1)
    following, preceding = (batch.starts[batch.group] + (seat + s) % count for s in (step, -step))
    wanted = np.stack([[image, following], [image, preceding]], axis=1)
    flipped = (wanted[0] > wanted[1]).astype(np.intp)
    pairs, pair = np.unique(np.sort(wanted, axis=0).reshape(2, -1), axis=1, return_inverse=True)
    return pairs, 2 * pair.reshape(2, -1) + flipped


def match_evidence(batch: Batch, regions: Superpixels, words: Array, prior: Array) -> Array:
    """How well each region (n, COUNT) recurs in its image's partners, in [0, 1]."""
    backend, positions = batch.backend, regions.positions

    def within(words: Array, part: Superpixels) -> Array:
        return affinities(backend, words, part.positions, words, part.positions) * part.adjacent

    neighbours = backend.in_slabs(within, 4 * MATRIX_BYTES, words, regions)

    def both_ways(a: Array, b: Array) -> Array:
        across = affinities(backend, words[a], positions[a], words[b], positions[b])
        across = propagate(backend, neighbours[a], neighbours[b], reliable_matches(backend, across))
        forward = foreground_likelihood(backend, across, prior[a], prior[b])
        backward = foreground_likelihood(backend, across.transpose(0, 2, 1), prior[b], prior[a])
        return backend.xp.stack([forward, backward], axis=1)

    pairs, sides = (backend.to_device(table) for table in partners(batch))
    found = backend.in_slabs(both_ways, 20 * MATRIX_BYTES, pairs[0], pairs[1]).reshape(-1, COUNT)
    likelihood = found[sides[0]] + found[sides[1]]
    return backend.in_slabs(partial(co_saliency, backend), 4 * MATRIX_BYTES, likelihood, regions)

"""What a clip's moving object looks like to a learned method: a ridge fit of its patch tokens."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.batch import LearnedSaliency
from cosal_dask.saliency.video.motion import Floats, Motion, all_resized, resized

RIDGE = 0.3  # as a share of a token's mean variance
ANY_OBJECT = 0.2  # what a moving place counts for if it looks like no object at all
AGREEMENT = (0.7, 0.9)  # cosines with motion, from which the method's map has no say, and its most


def voted_mean(values: NDArray[Any], votes: Floats) -> NDArray[Any]:
    """Over the first axis; zero if nothing has a vote."""
    return np.asarray(np.einsum("i,i...", votes, values) / (votes.sum() + np.float32(1e-9)))


def token_match(
    backend: Backend, found: LearnedSaliency, rows: Array, motion: Motion, votes: Floats
) -> Floats:
    """For each patch (n, g, g): 0 if it is like the clip's background, 1 if like its object.

    The scale is the whole clip's, so a frame without the object has no high value.
    """
    targets = _targets(backend, found, rows, motion, votes)
    weights = _ridge(backend, found.looks, rows, targets, votes)
    scores = backend.to_host((found.looks @ weights)[rows]).reshape(targets.shape)
    background, best = _two_levels(scores, votes)
    return np.asarray((scores - background) / (best - background + 1e-6), np.float32)


def _targets(
    backend: Backend, found: LearnedSaliency, rows: Array, motion: Motion, votes: Floats
) -> Floats:
    grid = math.isqrt(found.looks.shape[1])
    objectness = (1 + np.tanh(backend.to_host(found.objectness[rows]) / 2)) / 2
    moving = all_resized(motion.moving, grid) ** 2 * (
        ANY_OBJECT + objectness.reshape(-1, grid, grid)
    )
    own = np.stack([resized(backend.to_host(found.maps[row]), grid) for row in rows])
    lengths = np.linalg.norm(own, axis=(1, 2)) * np.linalg.norm(moving, axis=(1, 2))
    cosine = voted_mean((own * moving).sum(axis=(1, 2)) / (lengths + 1e-6), votes)
    # If the method's object is the one that moves, its slow parts belong to it too.
    say = np.maximum(1 - motion.activity, float(np.interp(cosine, AGREEMENT, (0, 0.5))))
    return np.asarray(moving + say[:, None, None] * own, np.float32)


def _ridge(backend: Backend, patches: Array, rows: Array, targets: Floats, votes: Floats) -> Array:
    """The sums are taken frame by frame, so that no copy is made of all the tokens."""
    dimensions, shares = patches.shape[2], votes / (votes.sum() * patches.shape[1])
    sums = backend.xp.zeros((dimensions + 2, dimensions + 2), np.float32)
    for frame in np.flatnonzero(shares):
        target = backend.to_device(targets[frame].reshape(-1, 1))
        terms = backend.xp.hstack([patches[rows[frame]], target, backend.xp.ones_like(target)])
        sums += float(shares[frame]) * (terms.T @ terms)
    moments = backend.to_host(sums).astype(np.float64)
    covariances = (moments - np.outer(moments[-1], moments[-1]))[:dimensions]
    spread, with_target = covariances[:, :dimensions], covariances[:, dimensions]
    penalty = (RIDGE * np.trace(spread) / dimensions + 1e-6) * np.eye(dimensions)
    return backend.to_device(np.linalg.solve(spread + penalty, with_target), np.float32)


def _two_levels(scores: Floats, votes: Floats) -> tuple[float, float]:
    """The means below and above Ridler and Calvard's threshold."""
    weights = np.broadcast_to(votes[:, None, None], scores.shape)
    low = float(voted_mean(scores, votes).mean())
    high = float(voted_mean(scores.max(axis=(1, 2)), votes))
    for _ in range(5):
        above = scores > (low + high) / 2
        low, high = (float(voted_mean(scores[part], weights[part])) for part in (~above, above))
    return low, high

"""Joining the two layers: the per-image one has the shapes, and the group picks among them."""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.planes import project, sigmoid, unit
from cosal_dask.saliency.semantic.everyday import BRIEF, Everyday, brief

SHARPNESS = 8  # of the affinity between two patches, in their cosine
CONFIDENT = 4.5  # the logit that the best matching places are lifted to
CORE = 0.75  # those have this share of the image's best score
MATCH = 0.3  # and below this share, a place is background
SLOPE = 10
REACH = 0.5  # the match that an object needs in some part
KIN = 0.25  # an everyday kind that is more like the common object than this is no rival to it
CEILING_SLOPE, CEILING_FLOOR = 7, 0.5


def propagate(backend: Backend, looks: Array, *values: Array) -> list[Array]:
    """Each of `values` (n, p), averaged over the patches of its image that look alike."""
    xp = backend.xp
    affinity = xp.exp((SHARPNESS * looks) @ looks.transpose(0, 2, 1))
    sums = affinity @ xp.stack([*values, xp.ones_like(values[0])], -1)
    return [sums[..., number] / sums[..., -1] for number in range(len(values))]


def relative(scores: Array) -> Array:
    return scores / scores.max(1, keepdims=True).clip(1e-3, None)


def match_and_ceiling(
    backend: Backend, everyday: Everyday, looks: Array, scores: Array, common: Array
) -> list[Array]:
    """For each patch, how well it matches from 0 to 1, and the highest logit that this allows.

    The decoder completes objects, and would give a motorbike its rider. But a rider is more like
    an everyday person than like the group's motorbikes.
    """
    likeness = project(looks, common)
    kinship = unit(backend, common[:, :BRIEF]) @ everyday.kinds.T
    rivals = brief(backend, looks) @ everyday.kinds.T - 3 * (kinship[:, None] - KIN).clip(0, None)
    scores, lead = propagate(backend, looks, scores, likeness - rivals.max(2))
    return [relative(scores), CEILING_SLOPE * (relative(likeness) + lead) + CEILING_FLOOR]


def reach_ceiling(backend: Backend, match: Array, objectness: Array) -> Array:
    """Low on an object that does not match, unless it touches one that does.

    The decoder is inclined to mark whatever stands out on a plain ground.
    """
    xp, side = backend.xp, math.isqrt(match.shape[1])
    around = backend.to_device(_neighbours(side))
    passable = xp.maximum(sigmoid(backend, objectness), match)
    for _ in range(side // 2):
        match = xp.minimum(match[:, around].max(2), passable)
    return 2 * SLOPE * (match[:, around].max(2) - REACH)


@cache
def _neighbours(side: int) -> NDArray[np.intp]:
    """(side * side, 9): the patches in and around each."""
    places = np.pad(np.arange(side * side).reshape(side, side), 1, "edge")
    return np.lib.stride_tricks.sliding_window_view(places, (3, 3)).reshape(-1, 9)


def evidence(
    backend: Backend, objectness: Array, match: Array, peak: Array, in_company: Array
) -> Array:
    """What the decoder is told of each patch, (n, p, EVIDENCE). A first guess at its logit leads.

    `peak` (n, 1) is the group's usual highest objectness: among bare walls, no object is made up.
    """
    xp, limit = backend.xp, SLOPE * (match - MATCH)
    lift = doubt(backend, objectness, match) * (peak / CONFIDENT).clip(0, 1)
    guess = xp.minimum(objectness + lift * sigmoid(backend, limit), limit)
    cues = guess, 8 * match, objectness, lift / 2, 4 * in_company
    return xp.stack(xp.broadcast_arrays(*cues), -1).clip(-8, 10)


def doubt(backend: Backend, objectness: Array, match: Array) -> Array:
    """How far the best matching places fall short of confidence, as a building often does."""
    xp = backend.xp
    core = 1 / (1 + xp.exp((2 * SLOPE * (CORE - match)).clip(None, 40)))
    total = (core * xp.exp(objectness.clip(-40, 40) / 2)).sum(1, keepdims=True)
    return (CONFIDENT - 2 * xp.log(total / core.sum(1, keepdims=True))).clip(0, None)

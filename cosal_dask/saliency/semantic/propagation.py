"""Joining the two layers: the per-image one has the shapes, and the group picks among them."""

from typing import NamedTuple

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.planes import as_patches, as_planes, sigmoid, unit
from cosal_dask.saliency.semantic.consensus import Patches

SHARPNESS = 8  # of the affinity between two patches, in their cosine
SHARED_SHARE = 0.5  # of a patch's objectness comes from the patches like it
CONFIDENT = 4.5  # the logit that the best matching places are lifted to
CORE = 0.75  # those have this share of the image's best score
MATCH = 0.3  # and below this share, a place is background
SLOPE = 10


class Coarse(NamedTuple):
    logits: Array  # (n, s, s) for the common object
    ceiling: Array  # (n, s, s) the most that the group's evidence allows


def propagate(
    backend: Backend, patches: Patches, objectness: Array, scores: Array, peak: Array
) -> Coarse:
    """From per-image logits (n, s, s), and the `scores` and `peak` of the group's consensus."""
    xp, side, looks = backend.xp, objectness.shape[-1], unit(backend, patches.whitened())
    own = as_patches(backend, objectness.clip(-CONFIDENT, CONFIDENT), looks)
    affinity = xp.exp((SHARPNESS * looks) @ looks.transpose(0, 2, 1))
    sums = affinity @ xp.stack([own, scores, xp.ones_like(own)], -1)
    shared, scores = sums[..., 0] / sums[..., 2], sums[..., 1] / sums[..., 2]
    match = as_planes(backend, scores / scores.max(1, keepdims=True).clip(1e-3, None), side)
    objectness = objectness + SHARED_SHARE * as_planes(backend, shared - own, side)
    ceiling = SLOPE * (match - MATCH)
    # Where no image shows a sign of an object, none is made up.
    lift = doubt(backend, objectness, match) * (peak / CONFIDENT).clip(0, 1)[..., None]
    return Coarse(xp.minimum(objectness + lift * sigmoid(backend, ceiling), ceiling), ceiling)


def doubt(backend: Backend, objectness: Array, match: Array) -> Array:
    """How far the best matching places fall short of confidence, as a building often does."""
    xp, over = backend.xp, {"axis": (1, 2), "keepdims": True}
    core = 1 / (1 + xp.exp((2 * SLOPE * (CORE - match)).clip(None, 40)))
    mean = (core * xp.exp(objectness.clip(-40, 40) / 2)).sum(**over) / core.sum(**over)
    return (CONFIDENT - 2 * xp.log(mean)).clip(0, None)

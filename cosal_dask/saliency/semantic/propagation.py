"""Joining the two layers: the per-image one has the shapes, and the group picks among them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from cosal_dask.saliency.semantic.consensus import Patches
from cosal_dask.saliency.semantic.head import as_grid, as_patches, resized

SHARPNESS = 8  # of the affinity between two patches, in their cosine
SHARED_SHARE = 0.5  # of a patch's objectness comes from the patches like it
CONFIDENT = 4.5  # the logit that the best matching places are lifted to
CORE = 0.75  # those have this share of the image's best score
MATCH = 0.3  # and below this share, a place is background
SLOPE = 10


class Coarse(NamedTuple):
    logits: Tensor  # (n, 1, s, s) for the common object
    ceiling: Tensor  # (n, 1, s, s) the most that the group's evidence allows


def propagate(patches: Patches, objectness: Tensor, scores: Tensor, peak: Tensor) -> Coarse:
    """From per-image logits (n, 1, s, s), and the `scores` and `peak` of the group's consensus."""
    unit, side = functional.normalize(patches.whitened(), dim=-1), objectness.shape[-1]
    own = as_patches(objectness.clamp(-CONFIDENT, CONFIDENT), unit)
    affinity = (SHARPNESS * unit @ unit.mT).softmax(-1)
    shared, scores = (affinity @ torch.stack([own, scores], -1)).unbind(-1)
    match = scores / scores.amax(1, keepdim=True).clamp(min=1e-3)
    change, match = resized(as_grid(torch.stack([shared - own, match], -1)), side).split(1, 1)
    objectness = objectness + SHARED_SHARE * change
    ceiling = SLOPE * (match - MATCH)
    # Where no image shows a sign of an object, none is made up.
    lift = doubt(objectness, match) * (peak / CONFIDENT).clamp(0, 1)[..., None, None]
    return Coarse(torch.minimum(objectness + lift * ceiling.sigmoid(), ceiling), ceiling)


def doubt(objectness: Tensor, match: Tensor) -> Tensor:
    """How far the best matching places fall short of confidence, as a building often does."""
    core = functional.logsigmoid(2 * SLOPE * (match - CORE)).flatten(1).log_softmax(1)
    level = 2 * (core + objectness.flatten(1) / 2).logsumexp(1)
    return (CONFIDENT - level).clamp(min=0).view(-1, 1, 1, 1)

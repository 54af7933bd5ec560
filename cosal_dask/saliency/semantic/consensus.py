"""The group layer: a linear detector for what the references share, and whom it finds.

Images meet only in sums over a group's references, so time is linear in the group's size.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from cosal_dask.saliency.semantic.head import as_grid, resized

ROUNDS = 4
OWN_VOTE = 0.1  # of an image in its own consensus; it decides only where there is no other
AGREEMENT = 0.8  # a seed stays if it scores this share of the group's mean
BACKGROUND_WEIGHT = 0.5
MATCH = 0.65  # the share of an image's best score below which a place is held back
GATE_SLOPE = 10
CONFIDENT = 4.5  # the logit that the matching places are lifted to
CEILING = 4


@dataclass(frozen=True)
class Groups:
    """Which images vote together."""

    index: Tensor  # (n,) the group of each image
    is_reference: Tensor  # (n, 1) 0 or 1
    count: int

    def total(self, rows: Tensor) -> Tensor:
        """For each image, the sum of `rows` (n, d) over its group's references."""
        sums = rows.new_zeros(self.count, rows.shape[1])
        return sums.index_put_((self.index,), rows * self.is_reference, accumulate=True)[self.index]

    def others(self, rows: Tensor) -> Tensor:
        return self.total(rows) - rows * self.is_reference

    def mean(self, rows: Tensor) -> Tensor:
        return self.total(rows) / self.total(self.is_reference)


@dataclass(frozen=True)
class Patches:
    """Patch tokens, seen in a space where those of everyday photos are white noise."""

    tokens: Tensor  # (n, p, d)
    mean: Tensor  # (d,)
    whitening: Tensor  # (d, d)

    def pool(self, weights: Tensor) -> Tensor:
        """Each image's mean (n, d) under `weights` (n, p)."""
        return (weighted_mean(self.tokens, weights) - self.mean) @ self.whitening

    def project(self, directions: Tensor) -> Tensor:
        """Each patch's score (n, p) along its image's direction (n, d)."""
        raw = directions @ self.whitening.T
        return (self.tokens @ raw[..., None])[..., 0] - (raw @ self.mean)[:, None]


class Consensus(NamedTuple):
    match: Tensor  # (n, p): 0 at the group's background, 1 at the image's best match
    presence: Tensor  # (n,)


def weighted_mean(tokens: Tensor, weights: Tensor) -> Tensor:
    return (functional.normalize(weights + 1e-12, p=1)[:, None] @ tokens)[:, 0]


def inner(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)


def find_consensus(patches: Patches, objectness: Tensor, groups: Groups) -> Consensus:
    """From the per-image logits (n, 1, s, s): drop the objects that the others do not share."""
    grid = as_grid(patches.tokens).shape[-1]
    seeds = functional.adaptive_avg_pool2d((objectness / 2).sigmoid(), grid).flatten(1).square()
    objects = patches.pool(seeds)
    for _ in range(ROUNDS):
        votes = groups.others(objects) + OWN_VOTE * objects
        typical = groups.mean(inner(objects, votes)).clamp(min=1e-6)
        agreement = patches.project(votes / typical)
        objects = patches.pool(seeds * (10 * (agreement - AGREEMENT)).sigmoid())

    common, background = groups.mean(objects), groups.mean(patches.pool(1 - seeds))
    detector = common - BACKGROUND_WEIGHT * background
    scores = patches.project(detector) - inner(background, detector)
    match = scores / scores.amax(1, keepdim=True).clamp(min=1e-3)
    return Consensus(match, presence(objects, groups))


def presence(objects: Tensor, groups: Groups) -> Tensor:
    likeness = functional.cosine_similarity(objects, groups.others(objects))[:, None]
    typical = groups.mean(likeness).clamp(min=0.1)
    has_others = groups.others(groups.is_reference) > 0
    return torch.where(has_others, (12 * (likeness / typical - 0.5)).sigmoid(), 1)[:, 0]


def gate(objectness: Tensor, match: Tensor) -> Tensor:
    """Logits for the common object: the per-image layer has the shapes, the group picks among them.

    An object that the per-image layer doubts, such as a building, is first lifted to confidence.
    """
    match = resized(as_grid(match[..., None]), objectness.shape[-1])
    core = functional.logsigmoid(20 * (match - 0.75)).flatten(1).log_softmax(1)
    level = 2 * (core + objectness.flatten(1) / 2).logsumexp(1)
    lift = (CONFIDENT - level).clamp(min=0).view(-1, 1, 1, 1) * (10 * (match - 0.3)).sigmoid()
    return (objectness + lift).clamp(max=CEILING) + GATE_SLOPE * (match - MATCH).clamp(max=0)

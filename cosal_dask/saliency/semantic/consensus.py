"""The group layer: a linear detector for what the references share, and whom it finds."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from cosal_dask.saliency.semantic.groups import Groups
from cosal_dask.saliency.semantic.head import as_patches

ROUNDS = 6
SEED_SOFTNESS = 3  # divides the per-image logits, so that a doubtful object can still be chosen
OWN_VOTE = 0.1  # of an image in its own consensus; it decides only where there is no other
DROPPED = 0.7  # an object's rest is what scores under this share of the group's mean
SAME = 0.82  # if it has this likeness to the others' rests
REST_SHARE = 0.6  # it gets this share of the image's vote
DISCOUNT = 3  # on the vote of a reference that looks like the image anyway
BACKGROUND_WEIGHT = 0.4
USUAL_SHARE = 0.5  # an image lacks the object below this share of the group's usual likeness
CHANCE = 0.1  # or below this likeness, which unrelated objects have


@dataclass(frozen=True)
class Patches:
    """Patch tokens, seen in a space where those of everyday backgrounds are white noise."""

    tokens: Tensor  # (n, p, d)
    mean: Tensor  # (d,)
    whitening: Tensor  # (d, d)

    def whitened(self) -> Tensor:
        return (self.tokens - self.mean) @ self.whitening

    def pool(self, weights: Tensor) -> Tensor:
        """Each image's mean (n, d) under `weights` (n, p)."""
        return (weighted_mean(self.tokens, weights) - self.mean) @ self.whitening

    def project(self, directions: Tensor) -> Tensor:
        """Each patch's score (n, p) along its image's direction (n, d)."""
        raw = directions @ self.whitening.T
        return (raw[:, None] @ self.tokens.mT)[:, 0] - (raw @ self.mean)[:, None]


class Consensus(NamedTuple):
    scores: Tensor  # (n, p): 0 at the group's background, highest on its object
    presence: Tensor  # (n, 1)
    peak: Tensor  # (n, 1) the references' highest logit, on average: negative among bare walls


def weighted_mean(tokens: Tensor, weights: Tensor) -> Tensor:
    return (functional.normalize(weights + 1e-12, p=1)[:, None] @ tokens)[:, 0]


def inner(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)


def find_consensus(patches: Patches, objectness: Tensor, groups: Groups) -> Consensus:
    """From the per-image logits (n, 1, s, s): drop the objects that the others do not share."""
    seeds = as_patches((objectness / SEED_SOFTNESS).sigmoid(), patches.tokens).square()
    objects = everything = patches.pool(seeds)
    for _ in range(ROUNDS):
        votes = groups.total(objects, groups.others) + OWN_VOTE * objects
        agreement = patches.project(votes / groups.mean(inner(objects, votes)).clamp(min=1e-6))
        objects = patches.pool(seeds * (10 * (agreement - 1)).sigmoid())

    present = presence(objects, groups)
    # The rounds home in on an object's most telling part. What they drop may be shared as well.
    sure = as_patches(objectness.sigmoid(), patches.tokens) ** 4
    rest = patches.pool(sure * (10 * (DROPPED - agreement)).sigmoid())
    objects = objects.lerp(rest, REST_SHARE * (30 * (likeness(rest, groups) - SAME)).sigmoid())
    background = groups.mean(patches.pool(1 - seeds))
    detector = common_object(objects, everything, present, groups) - BACKGROUND_WEIGHT * background
    scores = patches.project(detector) - inner(background, detector)
    peak = groups.mean(objectness.amax((2, 3)))
    return Consensus(scores, torch.minimum(present, 2 * peak.sigmoid()), peak)


def likeness(vectors: Tensor, groups: Groups) -> Tensor:
    """The cosine (n, 1) between each image's vector and the sum of the others'."""
    return functional.cosine_similarity(vectors, groups.total(vectors, groups.others))[:, None]


def presence(objects: Tensor, groups: Groups) -> Tensor:
    """From how like the others' objects each image's is. An image with no others scores 1."""
    alike = likeness(objects, groups)
    weights = alike.clamp(min=1e-3)  # so that strangers hardly lower what is usual
    usual = groups.mean(weights * alike) / groups.mean(weights).clamp(min=1e-3)
    present = (6 * (alike / (USUAL_SHARE * usual).clamp(min=CHANCE) - 1)).sigmoid()
    return torch.where(groups.others.sum(1, True) > 0, present, 1)


def common_object(objects: Tensor, everything: Tensor, present: Tensor, groups: Groups) -> Tensor:
    """For each image, the group's mean object, taken most from the references least like it.

    Among photos of people, other riders would vote for a rider's motorbike too; walkers do not.
    """
    looks = functional.normalize(everything)
    alike = (looks[:, None] @ looks[groups.slots].mT)[:, 0]
    voters = groups.others * present[groups.slots, 0]
    count = voters.sum(1, keepdim=True)
    weights = count * functional.normalize(voters * (-DISCOUNT * alike).exp(), p=1)
    return (groups.total(objects, weights) + objects) / (count + 1)

"""The group layer: a linear detector for what the references share, and whom it finds."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.planes import as_patches, sigmoid, unit, weighted_mean
from cosal_dask.saliency.semantic.groups import Groups

ROUNDS = 6
SEED_SOFTNESS = 5  # divides the per-image logits, so that a doubtful object can still be chosen
OWN_VOTE = 0.1  # of an image in its own consensus; it decides only where there is no other
DROPPED = 0.7  # an object's rest is what scores under this share of the group's mean
SAME = 0.82  # if it has this likeness to the others' rests
REST_SHARE = 0.6  # it gets this share of the image's vote
DISCOUNT = 3  # on the vote of a reference that looks like the image anyway
BACKGROUND_WEIGHT = 0.6
USUAL_SHARE = 0.5  # an image lacks the object below this share of the group's usual likeness
CHANCE = 0.1  # or below this likeness, which unrelated objects have


@dataclass(frozen=True)
class Patches:
    """Patch tokens, seen in a space where those of everyday backgrounds are white noise."""

    tokens: Array  # (n, p, d)
    mean: Array  # (d,)
    whitening: Array  # (d, d)

    def whitened(self) -> Array:
        return (self.tokens - self.mean) @ self.whitening

    def pool(self, weights: Array) -> Array:
        """Each image's mean (n, d) under `weights` (n, p)."""
        return (weighted_mean(self.tokens, weights) - self.mean) @ self.whitening

    def project(self, directions: Array) -> Array:
        """Each patch's score (n, p) along its image's direction (n, d)."""
        raw = directions @ self.whitening.T
        return (self.tokens @ raw[..., None])[..., 0] - (raw @ self.mean)[:, None]


class Consensus(NamedTuple):
    scores: Array  # (n, p): 0 at the group's background, highest on its object
    presence: Array  # (n, 1)
    peak: Array  # (n, 1) the references' highest logit, on average: negative among bare walls


def inner(a: Array, b: Array) -> Array:
    return (a * b).sum(1, keepdims=True)


def find_consensus(
    backend: Backend, patches: Patches, objectness: Array, groups: Groups
) -> Consensus:
    """From the per-image logits (n, s, s): drop the objects that the others do not share."""
    gate = partial(sigmoid, backend)
    seeds = as_patches(backend, gate(objectness / SEED_SOFTNESS), patches.tokens) ** 2
    objects = everything = patches.pool(seeds)
    for _ in range(ROUNDS):
        votes = groups.others @ objects + OWN_VOTE * objects
        agreement = patches.project(votes / groups.mean(inner(objects, votes)).clip(1e-6, None))
        objects = patches.pool(seeds * gate(10 * (agreement - 1)))

    present = presence(backend, objects, groups)
    # The rounds home in on an object's most telling part. What they drop may be shared as well.
    sure = as_patches(backend, gate(objectness), patches.tokens) ** 4
    rest = patches.pool(sure * gate(10 * (DROPPED - agreement)))
    objects = objects + (rest - objects) * REST_SHARE * gate(
        30 * (likeness(backend, rest, groups) - SAME)
    )
    background = groups.mean(patches.pool(1 - seeds))
    common = common_object(backend, objects, everything, present, groups)
    detector = common - BACKGROUND_WEIGHT * background
    scores = patches.project(detector) - inner(background, detector)
    peak = groups.mean(objectness.max((1, 2))[:, None])
    return Consensus(scores, backend.xp.minimum(present, 2 * gate(peak)), peak)


def likeness(backend: Backend, vectors: Array, groups: Groups) -> Array:
    """The cosine (n, 1) between each image's vector and the sum of the others'."""
    return inner(unit(backend, vectors), unit(backend, groups.others @ vectors))


def presence(backend: Backend, objects: Array, groups: Groups) -> Array:
    """From how like the others' objects each image's is. An image with no others scores 1."""
    alike = likeness(backend, objects, groups)
    weights = alike.clip(1e-3, None)  # so that strangers hardly lower what is usual
    usual = groups.mean(weights * alike) / groups.mean(weights).clip(1e-3, None)
    present = sigmoid(backend, 6 * (alike / (USUAL_SHARE * usual).clip(CHANCE, None) - 1))
    return backend.xp.maximum(present, 1 - groups.others.max(1, keepdims=True))


def common_object(
    backend: Backend, objects: Array, everything: Array, present: Array, groups: Groups
) -> Array:
    """For each image, the group's mean object, taken most from the references least like it.

    Among photos of people, other riders would vote for a rider's motorbike too; walkers do not.
    """
    looks = unit(backend, everything)
    voters = groups.others * present.T
    count = voters.sum(1, keepdims=True)
    weights = voters * backend.xp.exp(-DISCOUNT * (looks @ looks.T))
    weights *= count / (weights.sum(1, keepdims=True) + 1e-12)
    return (weights @ objects + objects) / (count + 1)

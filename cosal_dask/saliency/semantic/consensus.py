"""The group layer: a linear detector for what the references share, and whom it finds.

It works on looks: patch tokens of unit length, in a space where everyday backgrounds are noise.
"""

from typing import NamedTuple

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.planes import inner, project, sigmoid, unit, weighted_mean
from cosal_dask.saliency.semantic.groups import Groups
from cosal_dask.saliency.semantic.guidance import Guidance, steered

ROUNDS = 8
AGREES = 0.9  # of the mean agreement; at 1, the rounds wear an object down to one part
OWN_VOTE = 0.1  # of an image in its own consensus; it decides only where there is no other
DISCOUNT = 3  # on the vote of a reference that looks like the image anyway
BACKGROUND_WEIGHT = 0.6
USUAL_SHARE = 0.5  # an image lacks the object below this share of the group's usual likeness
CHANCE = 0.1  # or below this likeness, which unrelated objects have


class Consensus(NamedTuple):
    scores: Array  # (n, p): 0 at the group's background, highest on its object
    common: Array  # (n, d) the object's look
    presence: Array  # (n, 1)


def find_consensus(
    backend: Backend,
    looks: Array,
    salient: Array,
    seeds: Array,
    groups: Groups,
    guidance: Guidance | None = None,
) -> Consensus:
    """From weights (n, p) for any object and for the likely one, drop what is not shared."""
    objects = weighted_mean(looks, seeds)
    for _ in range(ROUNDS):
        votes = steered(backend, groups.others @ objects + OWN_VOTE * objects, guidance)
        agreement = project(looks, votes / groups.mean(inner(objects, votes)).clip(1e-6, None))
        objects = weighted_mean(looks, seeds * sigmoid(backend, 10 * (agreement - AGREES)))
    present = presence(backend, objects, groups)
    background = groups.mean(weighted_mean(looks, 1 - salient))
    common = common_object(backend, objects, weighted_mean(looks, salient), present, groups)
    common = steered(backend, common, guidance)
    detector = common - BACKGROUND_WEIGHT * background
    scores = project(looks, detector) - inner(background, detector)
    return Consensus(scores, unit(backend, common), present)


def presence(backend: Backend, objects: Array, groups: Groups) -> Array:
    """From how like the others' objects each image's is. An image with no others scores 1."""
    alike = inner(unit(backend, objects), unit(backend, groups.others @ objects))
    weights = alike.clip(1e-3, None)  # so that strangers hardly lower what is usual
    usual = groups.mean(weights * alike) / groups.mean(weights).clip(1e-3, None)
    present = sigmoid(backend, 6 * (alike / (USUAL_SHARE * usual).clip(CHANCE, None) - 1))
    return backend.xp.maximum(present, 1 - groups.in_company)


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

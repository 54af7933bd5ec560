"""What a user's hints tell the group layer: a look to go towards, and looks to keep away from."""

from typing import NamedTuple

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.planes import inner, project, sigmoid, unit, weighted_mean
from cosal_dask.saliency.semantic.propagation import MATCH, SLOPE, propagate, relative

OUTSIDE = 0.6  # a marked patch hardly counts if one outside the mark is more like it than this
PULL = 8  # the weight of a patch's likeness to a hint, in the logarithm of its seed
HINT_VOTE = 0.3  # beside the group's own, which is 1
PUSH = 0.25  # the same, against an unwanted look
PARTING_ROUNDS, SIDE_SLOPE = 2, 20
APART = 0.2  # two kinds of object are at least this far from each other
MARGIN_SLOPE, MARGIN_FLOOR = 60, 0.7  # of the ceiling, along the line between them


class Guidance(NamedTuple):
    """For each image: directions (n, d), or zeros where its group has no such hint."""

    wanted: Array
    unwanted: Array
    parting: Array  # from what lies beside a marked object, and is much like it, to that object

    @property
    def applies(self) -> Array:
        """(n, 1): whether an image's group has any hint."""
        return (self.wanted != 0).any(1)[:, None] | (self.unwanted != 0).any(1)[:, None]


def marked_looks(backend: Backend, looks: Array, objectness: Array, marks: Array) -> list[Array]:
    """The look (m, d) that each hint means, and its parting, if it leaves out a like object.

    `marks` (m, p) is how much of each patch it covers. A box also holds background, and parts of
    other things. Those go on outside it.
    """
    xp, outside = backend.xp, marks < 0.05
    elsewhere = xp.where(outside[:, None], looks @ looks.transpose(0, 2, 1), 0).max(2)
    weights = marks**2 * (sigmoid(backend, 10 * (OUTSIDE - elsewhere)) + 0.05)
    meant = unit(backend, weighted_mean(looks, weights * sigmoid(backend, objectness / 5)))
    weights = sigmoid(backend, objectness / 2) ** 2
    weights *= sigmoid(backend, SLOPE * (relative(project(looks, meant)) - MATCH))
    weights /= weights.max(1, keepdims=True) + 1e-12
    inside, beyond = marks**2 * weights, (1 - marks) ** 4 * weights
    near, far = (unit(backend, weighted_mean(looks, each)) for each in (inside, beyond))
    return [meant, (near - far) * (beyond.sum(1, keepdims=True) > 0.5)]


def guided_seeds(
    backend: Backend, looks: Array, salient: Array, seeds: Array, guidance: Guidance
) -> Array:
    towards, away = (project(looks, look) for look in guidance[:2])
    seeds = backend.xp.where((guidance.wanted != 0).any(1)[:, None], salient**0.5, seeds)
    seeds = seeds * backend.xp.exp(PULL * (towards - away.clip(0, None)))
    return seeds / seeds.max(1, keepdims=True).clip(1e-30, None)


def steered(backend: Backend, look: Array, guidance: Guidance | None) -> Array:
    """A group's look (n, d), turned towards what is wanted and away from what is not."""
    if guidance is None:
        return look
    length = backend.xp.sqrt(inner(look, look))
    away = inner(look, guidance.unwanted).clip(0, None) + PUSH * length
    return look + HINT_VOTE * length * guidance.wanted - away * guidance.unwanted


def guided_ceiling(
    backend: Backend, looks: Array, objectness: Array, match: Array, parting: Array, shares: Array
) -> Array:
    """Low on the far side of `parting`, if the group's objects fall into two kinds along it.

    A rider looks much like the motorbike under him. So each image's mean object is taken out,
    and two soft clusters of what is left are found in all images at once. If there is only one
    kind, they melt into one, and nothing is cut. `shares` (n, n) is how much each image counts
    for each other one.
    """
    weights = sigmoid(backend, objectness / 2) ** 2 * sigmoid(backend, SLOPE * (match - MATCH))
    weights /= weights.sum(1, keepdims=True) + 1e-12
    own = weighted_mean(looks, weights)
    rest, middle = looks - own[:, None], 0

    def centre(side: Array) -> Array:
        total = shares @ ((weights * side)[:, None] @ rest)[:, 0]
        return total / (shares @ (weights * side).sum(1, keepdims=True) + 1e-12)

    for _ in range(PARTING_ROUNDS):
        side = sigmoid(backend, SIDE_SLOPE * (project(rest, parting) - middle))
        near, far = centre(side), centre(1 - side)
        parting, middle = near - far, inner(near - far, near + far) / 2
    # An image that has only one of the kinds must not be cut in two.
    middle = middle + inner(parting, own + shares @ own) / 2
    (margin,) = propagate(backend, looks, project(looks, parting) - middle)
    shortfall = (APART - backend.xp.sqrt(inner(parting, parting))).clip(0, None)
    return MARGIN_SLOPE * (margin + shortfall) + MARGIN_FLOOR

"""From each image's looks and objectness to which of its patches the group means."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.planes import sigmoid
from cosal_dask.saliency.semantic.consensus import find_consensus
from cosal_dask.saliency.semantic.everyday import Everyday, brief
from cosal_dask.saliency.semantic.groups import Groups
from cosal_dask.saliency.semantic.propagation import SLOPE, match_and_ceiling
from cosal_dask.saliency.semantic.seeds import corresponding_cue, salient


class Selection(NamedTuple):
    match: Array  # (n, p) 0 at the group's background, and 1 at the image's best place
    ceiling: Array  # (n, p) the highest logit that the group's evidence allows
    presence: Array  # (n,)
    peak: Array  # (n, 1) the references' highest objectness, on average


def select(
    backend: Backend,
    everyday: Everyday,
    in_slabs: Callable[..., list[Array]],
    looks: Array,
    objectness: Array,
    groups: Groups,
) -> Selection:
    xp, briefs = backend.xp, in_slabs(lambda some: [brief(backend, some)], looks)[0]

    def cue_of(own: Array, partners: Array, shares: Array) -> list[Array]:
        theirs = briefs[partners], objectness[partners]
        return [corresponding_cue(backend, everyday, own, *theirs, shares)]

    (cue,) = in_slabs(cue_of, briefs, groups.partners, groups.partner_shares)
    weights = salient(backend, objectness)
    scores, common, presence = find_consensus(backend, looks, weights, weights * cue, groups)
    match, ceiling = in_slabs(partial(match_and_ceiling, backend, everyday), looks, scores, common)
    peak = groups.mean(objectness.max(1, keepdims=True))
    presence = xp.minimum(presence, 2 * sigmoid(backend, peak))[:, 0]
    # An image alone has no group to overrule its salient objects.
    return Selection(match, ceiling + 3 * SLOPE * (1 - groups.in_company), presence, peak)

"""From each image's looks and objectness to which of its patches the group means."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.planes import sigmoid
from cosal_dask.saliency.semantic.consensus import find_consensus
from cosal_dask.saliency.semantic.everyday import Everyday, brief
from cosal_dask.saliency.semantic.groups import Groups
from cosal_dask.saliency.semantic.guidance import Guidance, guided_ceiling, guided_seeds
from cosal_dask.saliency.semantic.propagation import MATCH, SLOPE, match_and_ceiling, reach_ceiling
from cosal_dask.saliency.semantic.seeds import corresponding_cue, salient

SAME = 0.7, 0.85  # the matches from which a patch may be, and is, the very same in other images
SURE = 3  # the objectness that such a patch needs


class Selection(NamedTuple):
    match: Array  # (n, p) 0 at the group's background, and 1 at the image's best place
    ceiling: Array  # (n, p) the highest logit that the group's evidence allows
    presence: Array  # (n,)
    peak: Array  # (n, 1) the references' highest objectness, on average
    in_company: Array  # (n, 1) 1 if other images, or hints, have had a say


def select(
    backend: Backend,
    everyday: Everyday,
    in_slabs: Callable[..., list[Array]],
    looks: Array,
    objectness: Array,
    groups: Groups,
    guidance: Guidance | None = None,
) -> Selection:
    xp, briefs = backend.xp, in_slabs(lambda some: [brief(backend, some)], looks)[0]

    def cue_of(own: Array, partners: Array, shares: Array) -> list[Array]:
        theirs = briefs[partners], objectness[partners]
        return corresponding_cue(backend, everyday, own, *theirs, shares)

    cue, matched = in_slabs(cue_of, briefs, groups.partners, groups.partner_shares)
    weights = salient(backend, objectness)
    company = groups.in_company
    # Alone, nothing speaks for a doubtful object, and a mountain would outweigh a small sure one.
    seeds = weights * xp.where(company > 0, cue, sigmoid(backend, objectness))
    if guidance:
        seeds = guided_seeds(backend, looks, weights, seeds, guidance)
        company = xp.maximum(company, guidance.applies)
    scores, common, presence = find_consensus(backend, looks, weights, seeds, groups, guidance)
    match, ceiling = in_slabs(partial(match_and_ceiling, backend, everyday), looks, scores, common)
    # The rounds home in on an object's most telling part. What all images have belongs to it too.
    in_all = ((matched - SAME[0]) / (SAME[1] - SAME[0])).clip(0, 1)
    in_all *= sigmoid(backend, objectness - SURE)
    in_all *= ~guidance.applies if guidance else 1
    match, ceiling = xp.maximum(match, in_all), xp.maximum(ceiling, SLOPE * (in_all - MATCH))
    ceiling = xp.minimum(ceiling, reach_ceiling(backend, match, objectness))
    if guidance:
        told = looks, objectness, match, guidance.parting, groups.references
        ceiling = xp.minimum(ceiling, guided_ceiling(backend, *told))
    peak = groups.mean(objectness.max(1, keepdims=True))
    presence = xp.minimum(presence, 2 * sigmoid(backend, peak))[:, 0]
    # An image alone has no group to overrule its salient objects.
    return Selection(match, ceiling + 3 * SLOPE * (1 - company), presence, peak, company)

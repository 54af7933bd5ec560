"""Masks from maps, by the Markov random field of Fu, Cao and Tu's Eq. 9 and 10."""

from cosal_dask.kernels import Array, Backend

ROUNDS = 30
CERTAINTY = 0.98  # no pixel is beyond the reach of its neighbours


def label_costs(backend: Backend, maps: Array) -> Array:
    """The negative log-likelihood of "object" less that of "background"."""
    likelihood = backend.xp.clip(maps, 1 - CERTAINTY, CERTAINTY)
    return backend.xp.log(1 / likelihood - 1)


def segment(
    backend: Backend, images: Array, maps: Array, smoothness: float, rounds: int = ROUNDS
) -> Array:
    """Boolean masks. Any level set of the convex relaxation's minimum is an exact cut."""
    weights = backend.contrast_weights(images)
    return backend.relaxed_cut(label_costs(backend, maps), weights, smoothness, rounds)

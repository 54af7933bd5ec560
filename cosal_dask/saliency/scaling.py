"""Putting scores on a common scale."""

import numpy as np

from cosal_dask.kernels import Array, Backend

THRESHOLD_ROUNDS = 4
THRESHOLD_SHARE = 0.8  # objects are dim in parts, so the cut sits below the midpoint


def as_bytes(values: Array) -> Array:
    """[0, 1] to 0..255."""
    return (values * 255 + 0.5).astype(np.uint8)


def calibrate(backend: Backend, scores: Array, stride: int = 13) -> Array:
    """Maps in [0, 1], in the order of `scores` (n, p), that cross one half at the object's edge.

    The edge comes from a threshold on every `stride`-th score.
    """
    scores = backend.stretch(scores)
    threshold = backend.midway_threshold(scores[:, ::stride], 0.4, THRESHOLD_ROUNDS)
    edge = (THRESHOLD_SHARE * threshold).clip(0.05, 0.95)[:, None]
    return (scores / (scores + edge / (1 - edge) * (1 - scores))).clip(0, 1)

"""Putting scores on a common scale."""

import numpy as np

from cosal_dask.kernels import Array, Backend

THRESHOLD_ROUNDS = 4
THRESHOLD_SHARE = 0.8  # objects are dim in parts, so the cut sits below the midpoint


def as_bytes(values: Array) -> Array:
    """[0, 1] to 0..255."""
    return (values * 255 + 0.5).astype(np.uint8)


def stretch(values: Array) -> Array:
    """Each row (n, p) spread over [0, 1]; zeros where they are all alike."""
    low, high = values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)
    varies = (high - low > 1e-3 * abs(high)).astype(np.float32)
    return (values - low) * (varies / (high - low + 1e-20))


def calibrate(backend: Backend, scores: Array, stride: int = 13) -> Array:
    """Maps in [0, 1], in the order of `scores` (n, p), that cross one half at the object's edge.

    The edge comes from Ridler and Calvard's threshold, midway between the means of both sides,
    on every `stride`-th score.
    """
    scores = stretch(scores)
    sample = backend.to_device(scores[:, ::stride])
    threshold = backend.xp.full(len(scores), 0.4, np.float32)
    for _ in range(THRESHOLD_ROUNDS):
        above = (sample > threshold[:, None]).astype(np.float32)
        sides = backend.xp.stack([above, 1 - above], axis=1)
        threshold = backend.total(backend.dot(sides, sample) / (backend.total(sides) + 1e-6)) / 2
    edge = (THRESHOLD_SHARE * threshold).clip(0.05, 0.95)[:, None]
    return (scores / (scores + edge / (1 - edge) * (1 - scores))).clip(0, 1)

"""What is kept about each image to compare it with others."""

import numpy as np

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.batch import Saliency

BINS = 512
DISTANCE_ARRAYS = ("foreground", "background", "saliency_sums")


def describe(backend: Backend, images: Array, found: Saliency, masks: Array) -> dict[str, Array]:
    """Colour counts inside and outside each mask, and the two sums that Eq. 11 needs."""
    xp, count = backend.xp, len(images)
    levels = (images >> 5).reshape(count, -1, 3)
    inside, maps = masks.reshape(count, -1), found.maps.reshape(count, -1)
    codes = (inside.astype(np.uint8) * 8 + levels[..., 0]).astype(np.uint16) * 64
    counts = backend.histogram(codes + (levels[..., 1] * 8 + levels[..., 2]), 2 * BINS)
    within = backend.dot(maps[:, None], inside)[:, 0]
    return {
        "foreground": counts[:, BINS:].astype(np.uint16),
        "background": counts[:, :BINS].astype(np.uint16),
        "saliency_sums": xp.stack([within, xp.maximum(backend.total(maps) - within, 0)], axis=1),
        **found.embeddings,
    }

"""What is known about a pixel: Lab colour and Gabor texture."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.batch import Batch

COLOUR_BINS = 2048


def pixel_features(backend: Backend, images: Array, texture_weight: float) -> Array:
    """(n, 4, side * side) bytes: L, a, b and the weighted Gabor magnitude of L."""
    xp, (count, side) = backend.xp, images.shape[:2]
    features = xp.empty((count, 4, side, side), np.uint8)
    features[:, :3] = backend.lab(images).reshape(count, 3, side, side)
    energy = backend.gabor_energy(features[:, 0])
    texture = xp.minimum(energy * texture_weight + 0.5, 255).astype(np.uint16)
    # A byte times 257 is that byte twice: the half-size texture, doubled in width.
    features[:, 3, ::2] = features[:, 3, 1::2] = (texture * 257).view(np.uint8)
    return features.reshape(count, 4, -1)


@cache
def scattered_pixels(side: int, count: int) -> NDArray[np.intp]:
    """Pixel indices of which every prefix covers the image evenly (the R2 sequence)."""
    plastic = 1.324717957244746
    places = (0.5 + np.arange(count)[:, None] / [plastic, plastic**2]) % 1
    rows, columns = (places * side).astype(np.intp).T
    return np.asarray(rows * side + columns)


def pool_samples(batch: Batch, samples: Array, count: int) -> Array:
    """`count` of the samples (n, d, p) per group, taken from its references in turn."""
    to_device = batch.backend.to_device
    turn = to_device(np.arange(count))
    image = to_device(batch.starts)[:, None] + turn % to_device(batch.references)[:, None]
    return samples[image, :, turn % samples.shape[2]].transpose(0, 2, 1)


def colour_bins(features: Array) -> Array:
    """Codes below COLOUR_BINS for features (n, 4, p): 8 levels of L, 16 of a and of b."""
    a, b = ((features[:, plane].clip(58, 201) - 58) // 9 for plane in (1, 2))
    return (features[:, 0] // 13).astype(np.uint16) * 256 + (a * 16 + b)

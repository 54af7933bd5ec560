"""Each superpixel's histogram over a vocabulary of colours (Tan et al., section 2.1)."""

from math import isqrt

import numpy as np

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.batch import Batch
from cosal_dask.saliency.cluster.kmeans import kmeans, leading_points
from cosal_dask.saliency.features import pool_samples, scattered_pixels
from cosal_dask.saliency.simrank.superpixels import COUNT, Superpixels

WORDS = 100
SAMPLES = 2048
ROUNDS = 3
# A vocabulary that no noise can move: cells of Lab.
LIGHTNESS_STEPS = (25, 50, 75)
CHROMA_STEPS = (-30, -7, 7, 30)
FIXED_WORDS = (len(LIGHTNESS_STEPS) + 1) * (len(CHROMA_STEPS) + 1) ** 2


def nine_colours(batch: Batch, features: Array) -> Array:
    """RGB, Lab and YCbCr bytes (n, 9, p) of every second row and column."""
    xp, (count, side) = batch.backend.xp, batch.images.shape[:2]
    colours = xp.empty((count, 9, side // 2, side // 2), np.uint8)
    colours[:, :3] = batch.images[:, ::2, ::2].transpose(0, 3, 1, 2)
    colours[:, 3:6] = features.reshape(count, 4, side, side)[:, :3, ::2, ::2]
    colours[:, 3] = colours[:, 3] * np.float32(2.55)
    red, green, blue = (colours[:, plane].astype(np.float32) for plane in range(3))
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    colours[:, 6] = luma + 0.5
    colours[:, 7] = 0.564 * (blue - luma) + 128
    colours[:, 8] = 0.713 * (red - luma) + 128
    return colours.reshape(count, 9, -1)


def word_histograms(batch: Batch, features: Array, regions: Superpixels) -> Array:
    """(n, COUNT, WORDS), over words that K-means finds in the group.

    A row sums to one, or to zero for a region too small to be sampled.
    """
    backend, side = batch.backend, batch.images.shape[1]
    colours = nine_colours(batch, features)
    pixels = backend.to_device(scattered_pixels(side // 2, SAMPLES))
    pooled = pool_samples(batch, backend.xp.take(colours, pixels, axis=2), SAMPLES)
    vocabulary = kmeans(backend, pooled, leading_points(pooled, WORDS), ROUNDS)
    words = backend.nearest_centre(colours, batch.per_image(vocabulary))
    return _histograms(backend, regions, words, WORDS)


def fixed_words(features: Array) -> Array:
    """Bytes below FIXED_WORDS for features (n, 4, p)."""
    light = sum((features[:, 0] >= step).astype(np.uint8) for step in LIGHTNESS_STEPS)
    a, b = (
        sum((features[:, plane] >= 128 + step).astype(np.uint8) for step in CHROMA_STEPS)
        for plane in (1, 2)
    )
    levels = len(CHROMA_STEPS) + 1
    return (light * levels + a) * levels + b


def fixed_word_histograms(backend: Backend, features: Array, regions: Superpixels) -> Array:
    """As `word_histograms`, over the fixed words."""
    return _histograms(backend, regions, fixed_words(_thinned(features)), FIXED_WORDS)


def _thinned(planes: Array) -> Array:
    """Every second row and column of square planes (..., side * side)."""
    leading, side = planes.shape[:-1], isqrt(planes.shape[-1])
    return planes.reshape(*leading, side, side)[..., ::2, ::2].reshape(*leading, -1)


def _histograms(backend: Backend, regions: Superpixels, words: Array, count: int) -> Array:
    counts = backend.histogram(_thinned(regions.labels) * count + words, COUNT * count)
    counts = counts.reshape(len(words), COUNT, count).astype(np.float32)
    return counts / backend.xp.maximum(backend.total(counts), 1)[..., None]

"""Each superpixel's histogram over its group's vocabulary of colours (Tan et al., section 2.1)."""

import numpy as np

from cosal_dask.kernels import Array
from cosal_dask.saliency.batch import Batch
from cosal_dask.saliency.features import pool_samples, scattered_pixels
from cosal_dask.saliency.kmeans import kmeans, leading_points
from cosal_dask.saliency.superpixels import COUNT, Superpixels

WORDS = 100
SAMPLES = 2048
ROUNDS = 3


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
    """(n, COUNT, WORDS); a row sums to one, or to zero for a region too small to be sampled."""
    backend, (count, side) = batch.backend, batch.images.shape[:2]
    colours = nine_colours(batch, features)
    pixels = backend.to_device(scattered_pixels(side // 2, SAMPLES))
    pooled = pool_samples(batch, backend.xp.take(colours, pixels, axis=2), SAMPLES)
    vocabulary = kmeans(backend, pooled, leading_points(pooled, WORDS), ROUNDS)
    words = backend.nearest_centre(colours, batch.per_image(vocabulary))
    labels = regions.labels.reshape(count, side, side)[:, ::2, ::2].reshape(count, -1)
    counts = backend.histogram(labels * WORDS + words, COUNT * WORDS)
    counts = counts.reshape(count, COUNT, WORDS).astype(np.float32)
    return counts / backend.xp.maximum(backend.total(counts), 1)[..., None]

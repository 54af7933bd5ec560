"""Cluster-based co-saliency (Fu, Cao and Tu, 2013). Equation numbers are the paper's."""

from dataclasses import dataclass

import numpy as np

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.batch import Batch
from cosal_dask.saliency.cluster.kmeans import UNUSED, farthest_points, kmeans
from cosal_dask.saliency.features import pool_samples, scattered_pixels

IMAGE_CLUSTERS = 6
GROUP_CLUSTERS = 20
IMAGE_SAMPLES = 1024
GROUP_SAMPLES = 2048
ROUNDS = 8
CENTRE_SIGMA = 0.3  # of the spatial cue, as a share of the image's side
LEAST_VARIANCE = 64.0  # of a cluster, so that the soft assignment of flat colours stays soft


@dataclass(frozen=True)
class Clusters:
    """Statistics of each set's clusters. An empty cluster has size and variance zero."""

    sizes: Array  # (sets, k)
    centres: Array  # (sets, k, 4)
    variances: Array  # (sets, k)


def summarise(backend: Backend, moments: Array) -> Clusters:
    xp, sizes = backend.xp, moments[..., 0].astype(np.float32)
    centres = backend.label_means(moments, 0.0)
    spread = moments[..., -1].astype(np.float32) / xp.maximum(sizes, 1) - backend.total(centres**2)
    return Clusters(sizes, centres, xp.maximum(spread, LEAST_VARIANCE) * (sizes > 0))


def contrast_cue(backend: Backend, clusters: Clusters) -> Array:
    """Eq. 1: the mean distance to all pixels, each standing at its cluster's centre."""
    gaps = clusters.centres[:, :, None] - clusters.centres[:, None]
    distances = backend.xp.sqrt(backend.total(gaps**2))
    return backend.dot(distances, clusters.sizes) / backend.total(clusters.sizes)[:, None]


def centre_bias_sums(backend: Backend, labels: Array, pixels: Array, side: int, k: int) -> Array:
    """The inner sum of Eq. 2 for each image, over the sampled `pixels`."""
    offsets = (np.stack(np.divmod(pixels, side)) + 0.5) / side - 0.5
    bias = np.rint(255 * np.exp(-(offsets**2).sum(0) / (2 * CENTRE_SIGMA**2)))
    tiled = backend.xp.broadcast_to(backend.to_device(bias, np.uint8), (len(labels), 1, len(bias)))
    return backend.label_moments(labels, tiled, k)[..., 1].astype(np.float32) / 255


def corresponding_cue(batch: Batch, counts: Array) -> Array:
    """Eq. 3 and 4: high where a cluster's pixels `counts` (n, k) spread evenly over the images."""
    images = batch.backend.to_device(batch.references, np.float32)[:, None]
    shares = counts / batch.per_image(batch.backend.xp.maximum(batch.reference_sums(counts), 1))
    variance = batch.reference_sums((shares - 1 / batch.per_image(images)) ** 2) / images
    return 1 / (variance + 1)


def combine_cues(backend: Backend, clusters: Clusters, cues: list[Array], rare: float = 0) -> Array:
    """Eq. 5. Clusters with less than the share `rare` of the pixels hardly set the cues' scale."""
    sizes = clusters.sizes
    weights = sizes / backend.xp.maximum(sizes + rare * backend.total(sizes)[:, None], 1)
    product = (sizes > 0).astype(np.float32)
    for cue in cues:
        product = product * backend.normal_scores(cue, weights)
    return product


def sample_features(batch: Batch, features: Array) -> tuple[Array, Array]:
    pixels = scattered_pixels(batch.images.shape[1], IMAGE_SAMPLES)
    return pixels, batch.backend.xp.take(features, batch.backend.to_device(pixels), axis=2)


def image_layer(batch: Batch, features: Array) -> Array:
    """Single-image saliency of every pixel, (n, side * side)."""
    backend, side = batch.backend, batch.images.shape[1]
    pixels, samples = sample_features(batch, features)
    centres = kmeans(backend, samples, farthest_points(backend, samples, IMAGE_CLUSTERS), ROUNDS)
    labels = backend.nearest_centre(samples, centres)
    clusters = summarise(backend, backend.label_moments(labels, samples, IMAGE_CLUSTERS))
    bias = centre_bias_sums(backend, labels, pixels, side, IMAGE_CLUSTERS)
    cues = [contrast_cue(backend, clusters), bias / backend.xp.maximum(clusters.sizes, 1)]
    values = combine_cues(backend, clusters, cues)
    return backend.soft_assign(features, clusters.centres, clusters.variances, values)  # Eq. 6, 7


def group_cues(
    batch: Batch, pixels: Array, samples: Array, labels: Array, k: int
) -> tuple[Clusters, list[Array]]:
    """The `k` clusters into which `labels` put each group's samples, and their three cues."""
    backend, side = batch.backend, batch.images.shape[1]
    moments = backend.label_moments(labels, samples, k).astype(np.float32)
    clusters = summarise(backend, batch.reference_sums(moments))
    bias = batch.reference_sums(centre_bias_sums(backend, labels, pixels, side, k))
    return clusters, [
        contrast_cue(backend, clusters),
        bias / backend.xp.maximum(clusters.sizes, 1),
        corresponding_cue(batch, moments[..., 0]),
    ]


def group_layer(batch: Batch, features: Array) -> Array:
    """Multi-image saliency of every pixel, (n, side * side)."""
    backend = batch.backend
    pixels, samples = sample_features(batch, features)
    pooled = pool_samples(batch, samples, GROUP_SAMPLES)
    wanted = backend.to_device(np.arange(GROUP_CLUSTERS) < 3 * batch.references[:, None])
    start = backend.xp.where(
        wanted[..., None], farthest_points(backend, pooled, GROUP_CLUSTERS), UNUSED
    )
    centres = kmeans(backend, pooled, start, ROUNDS)
    labels = backend.nearest_centre(samples, batch.per_image(centres))
    clusters, cues = group_cues(batch, pixels, samples, labels, GROUP_CLUSTERS)
    model = clusters.centres, clusters.variances, combine_cues(backend, clusters, cues)
    return backend.soft_assign(features, *map(batch.per_image, model))


def cluster_saliency(batch: Batch, features: Array) -> Array:
    """Both layers. Their geometric mean ranks pixels as their product does, and is not dim."""
    return batch.backend.xp.sqrt(image_layer(batch, features) * group_layer(batch, features))

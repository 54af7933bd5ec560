"""Both papers together, with border cues, colours pooled over the group, and refined edges.

Nothing here is fitted by K-means, whose clusters can jump when a pixel changes by one level.
"""

from collections.abc import Collection
from typing import Literal

import numpy as np

from cosal_dask.kernels import Array
from cosal_dask.saliency.batch import Batch
from cosal_dask.saliency.cluster.layers import combine_cues, group_cues, sample_features
from cosal_dask.saliency.features import COLOUR_BINS, colour_bins
from cosal_dask.saliency.fused import boundary
from cosal_dask.saliency.scaling import as_bytes, calibrate
from cosal_dask.saliency.simrank.matching import match_evidence
from cosal_dask.saliency.simrank.superpixels import MATRIX_BYTES, Superpixels, slic
from cosal_dask.saliency.simrank.words import FIXED_WORDS, fixed_word_histograms, fixed_words

Part = Literal["cluster", "boundary", "centre", "simrank", "pooling", "refinement"]

CENTRE_SIGMA = 0.28  # as a share of the side
SLIC_ROUNDS = 1  # each further round lets noise move the regions more
EVIDENCE_FLOOR = 0.7  # what a region keeps when one kind of group evidence is against it
RARE_WORD = 0.01  # words that cover less of the group than this are not trusted
RARE_CLUSTER = 0.1  # and clusters this small hardly set the scale of the cues


def word_saliency(batch: Batch, features: Array) -> Array:
    """The first paper's group layer, (n, FIXED_WORDS), with the fixed words as its clusters."""
    pixels, samples = sample_features(batch, features)
    clusters, cues = group_cues(batch, pixels, samples, fixed_words(samples), FIXED_WORDS)
    return batch.per_image(combine_cues(batch.backend, clusters, cues, RARE_CLUSTER))


def saliency_prior(
    batch: Batch, features: Array, regions: Superpixels, words: Array, without: Collection[Part]
) -> Array:
    """How much each region (n, COUNT) stands out, before it is compared with other images'."""
    backend, xp = batch.backend, batch.backend.xp

    def combine(part: Superpixels, scores: Array) -> Array:
        distances = boundary.colour_distances(backend, part)
        if "boundary" not in without:
            scores = scores + boundary.boundary_cues(backend, part, distances)
        if "centre" not in without:
            off_centre = backend.total((part.positions - 0.5) ** 2)
            scores = scores * xp.exp(off_centre / (-2 * CENTRE_SIGMA**2))
        return backend.stretch(boundary.smooth(backend, part, distances, scores))

    clustered = xp.zeros_like(regions.areas)
    if "cluster" not in without:
        clustered = backend.stretch(backend.dot(words, word_saliency(batch, features)))
    return backend.in_slabs(combine, 8 * MATRIX_BYTES, regions, clustered)


def pooled_evidence(batch: Batch, regions: Superpixels, words: Array, prior: Array) -> Array:
    """How salient each region's colours are in the group's other images, in [0, 1]."""
    backend = batch.backend
    by_word = backend.to_device(words.transpose(0, 2, 1))
    salient = batch.sums_of_others(backend.dot(by_word, prior * regions.areas))
    seen = batch.sums_of_others(backend.dot(by_word, regions.areas))
    doubt = RARE_WORD * backend.total(seen)[:, None] + 1e-9
    return backend.stretch(backend.dot(words, salient / (seen + doubt)))


def refine_edges(batch: Batch, features: Array, coarse: Array) -> Array:
    """Weigh each pixel by how often its colour is the object's, in its image and in the group."""
    backend, shape = batch.backend, batch.images.shape[:3]
    bins = colour_bins(features)
    salient = backend.histogram(bins, COLOUR_BINS, as_bytes(coarse)).astype(np.float32) / 255
    seen = backend.histogram(bins, COLOUR_BINS).astype(np.float32)
    in_group = (batch.sums_of_others(salient) + salient) / (batch.sums_of_others(seen) + seen + 5)
    by_colour = backend.lookup(bins, salient / (seen + 1) + in_group).reshape(shape)
    refined = backend.xp.sqrt(by_colour * backend.blur(backend.blur(coarse.reshape(shape))))
    return refined.reshape(len(coarse), -1)


def fused_saliency(batch: Batch, features: Array, without: Collection[Part] = ()) -> Array:
    """Scores (n, side * side). Leaving parts out serves the ablation table."""
    backend, side = batch.backend, batch.images.shape[1]

    def blurred(some: Array) -> Array:
        planes = backend.blur(some.reshape(-1, side, side))
        return (planes + 0.5).astype(np.uint8).reshape(some.shape)

    # Regions and their words go by blurred colours, in which noise averages out.
    calm = backend.in_slabs(blurred, 48 * side**2, features)
    regions = slic(backend, calm, side, SLIC_ROUNDS)
    words = fixed_word_histograms(backend, calm, regions)
    scores = prior = saliency_prior(batch, calm, regions, words, without)
    if (batch.sizes > 1).any():
        in_company = backend.to_device(batch.sizes[batch.group] > 1)[:, None]
        if "simrank" not in without:
            scores = scores * (EVIDENCE_FLOOR + match_evidence(batch, regions, words, prior))
        if "pooling" not in without:
            scores = scores * (EVIDENCE_FLOOR + pooled_evidence(batch, regions, words, prior))
        scores = backend.xp.where(in_company, scores, prior)
    coarse = backend.lookup(regions.labels, calibrate(backend, scores, stride=1))
    return coarse if "refinement" in without else refine_edges(batch, features, coarse)

"""The methods that go by colour and texture: each scores pixels, and all end alike."""

from collections.abc import Callable
from functools import partial

from cosal_dask.kernels import Array
from cosal_dask.saliency.batch import Batch, Saliency
from cosal_dask.saliency.cluster.layers import cluster_saliency, image_layer
from cosal_dask.saliency.features import pixel_features
from cosal_dask.saliency.fused.fusion import fused_saliency
from cosal_dask.saliency.presence import colour_presence
from cosal_dask.saliency.registry import MethodSettings
from cosal_dask.saliency.scaling import calibrate
from cosal_dask.saliency.simrank.matching import match_evidence
from cosal_dask.saliency.simrank.superpixels import slic
from cosal_dask.saliency.simrank.words import word_histograms

# From a batch and its `pixel_features` to a score for every pixel, (n, side * side).
Scorer = Callable[[Batch, Array], Array]

MATCH_FLOOR = 0.1  # what a region keeps of its prior when it matches nothing


def single(settings: MethodSettings, *_: object) -> Callable[[Batch], Saliency]:
    return partial(bottom_up, image_layer, settings.texture_weight)


def cluster(settings: MethodSettings, *_: object) -> Callable[[Batch], Saliency]:
    return partial(bottom_up, cluster_saliency, settings.texture_weight)


def simrank(settings: MethodSettings, *_: object) -> Callable[[Batch], Saliency]:
    scorer = partial(simrank_saliency, with_prior=settings.simrank_prior)
    return partial(bottom_up, scorer, settings.texture_weight)


def fused(settings: MethodSettings, *_: object) -> Callable[[Batch], Saliency]:
    return partial(bottom_up, fused_saliency, settings.texture_weight)


def bottom_up(scorer: Scorer, texture_weight: float, batch: Batch) -> Saliency:
    backend, shape = batch.backend, batch.images.shape[:3]
    features = pixel_features(backend, batch.images, texture_weight)
    scores = backend.blur(scorer(batch, features).reshape(shape))
    maps = calibrate(backend, scores.reshape(len(scores), -1))
    return Saliency(maps.reshape(shape), colour_presence(batch, features, maps))


def simrank_saliency(batch: Batch, features: Array, with_prior: bool) -> Array:
    """The second paper's method, weighted by the first's map or, as published, by nothing."""
    backend = batch.backend
    regions = slic(backend, features, batch.images.shape[1])
    words = word_histograms(batch, features, regions)
    if not with_prior:
        evidence = match_evidence(batch, regions, words, backend.xp.ones_like(regions.areas))
        return backend.lookup(regions.labels, evidence)
    prior = backend.stretch(cluster_saliency(batch, features))
    evidence = match_evidence(batch, regions, words, regions.means(backend, prior))
    return prior * backend.lookup(regions.labels, MATCH_FLOOR + evidence)

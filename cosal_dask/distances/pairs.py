"""Co-saliency between a query and each of its candidates, from what a store keeps of them."""

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.distances.descriptors import THUMBNAILS, describe_regions
from cosal_dask.distances.robust import Metric, robust_distances
from cosal_dask.distances.vectors import Descriptors, Distances
from cosal_dask.kernels import Array, load_backend
from cosal_dask.saliency.batch import Batch
from cosal_dask.saliency.features import pixel_features
from cosal_dask.saliency.fused.fusion import pooled_evidence, refine_edges
from cosal_dask.saliency.scaling import calibrate
from cosal_dask.saliency.segmentation import segment
from cosal_dask.saliency.simrank.matching import match_evidence
from cosal_dask.saliency.simrank.superpixels import slic
from cosal_dask.saliency.simrank.words import word_histograms
from cosal_dask.settings import Settings

PAIR_ARRAYS = (THUMBNAILS, "maps")
PAIRS_AT_ONCE = 16
EVIDENCE_FLOOR = 0.3  # what a region keeps when one kind of evidence is against it


def thumbnail_pixels(thumbnails: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Stored thumbnails as RGB, (n, side, side, 3)."""
    return np.array([cv2.cvtColor(planes, cv2.COLOR_YUV2RGB_I420) for planes in thumbnails])


def pair_distances(
    query: Descriptors, candidates: Descriptors, settings: Settings, metric: Metric = "chi2"
) -> tuple[Distances, NDArray[np.bool_]]:
    """Eq. 12 for each pair, and each candidate's mask of what it has in common with the query.

    Every pair is a group of two, at the thumbnails' size. Each image's own map is its prior, which
    spares the costliest stage and keeps what the store's method knows about objects.
    """
    backend = load_backend("cpu")
    thumbnails, maps = (np.concatenate([query[name], candidates[name]]) for name in PAIR_ARRAYS)
    images = thumbnail_pixels(thumbnails)
    size = images.shape[1:3]
    priors = np.array([cv2.resize(own, size, interpolation=cv2.INTER_AREA) for own in maps])
    features = pixel_features(backend, images, settings.texture_weight)
    regions = slic(backend, features, size[0])
    prior = regions.means(backend, priors.reshape(len(priors), -1) / np.float32(255))

    def joint_maps(batch: Batch, members: Array) -> Array:
        part, own, pixels = regions[members], prior[members], features[members]
        words = word_histograms(batch, pixels, part)
        scores = own * (EVIDENCE_FLOOR + match_evidence(batch, part, words, own))
        scores *= EVIDENCE_FLOOR + pooled_evidence(batch, part, words, own)
        coarse = backend.lookup(part.labels, calibrate(backend, scores, stride=1))
        return calibrate(backend, refine_edges(batch, pixels, coarse)).reshape(-1, *size)

    distances, found = [], []
    for start in range(1, len(images), PAIRS_AT_ONCE):
        others = np.arange(start, min(start + PAIRS_AT_ONCE, len(images)))
        members, twos = np.stack([0 * others, others], axis=1).ravel(), np.full(len(others), 2)
        batch = Batch(backend, images[members], twos, twos)
        joint = joint_maps(batch, members)
        masks = segment(backend, batch.images, joint, settings.smoothness)
        both = describe_regions(backend, backend.pixel_codes(batch.images, masks)[0], joint, masks)
        left, right = ({name: rows[side::2] for name, rows in both.items()} for side in (0, 1))
        distances.append(robust_distances(left, right, metric).diagonal())
        found.append(masks[1::2])
    return np.concatenate(distances), np.concatenate(found)

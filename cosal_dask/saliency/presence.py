"""Whether an image holds its group's object, judged by colour and texture."""

import numpy as np

from cosal_dask.kernels import Array
from cosal_dask.saliency.batch import Batch
from cosal_dask.saliency.features import COLOUR_BINS, colour_bins
from cosal_dask.saliency.scaling import as_bytes

STRIDE = 7
PATTERNS = 3**4  # of `pixel_codes`: each of four neighbours is darker, alike or brighter
NOISE = 0.002  # added to every distance, so that near copies do not set the standard
UNUSUAL = 1.5  # presence is one half at this multiple of the group's usual distance
SHARED_COLOUR = 0.3  # and it falls further if the objects' colours overlap by less than this


def colour_presence(batch: Batch, features: Array, maps: Array) -> Array:
    """Low where an image's object and scene are further from the others' than is usual.

    An image alone in its group scores 1.
    """
    backend, xp = batch.backend, batch.backend.xp
    colours = colour_bins(backend.to_device(features[:, :3, ::STRIDE]))
    no_masks = xp.zeros(batch.images.shape[:3], np.uint8)
    patterns = backend.to_device(backend.pixel_codes(batch.images, no_masks)[2, :, ::STRIDE])
    on_object = xp.maximum(as_bytes(xp.square(xp.square(maps[:, ::STRIDE]))), 1)
    overlaps = [
        _overlap_with_others(batch, backend.histogram(codes, bins, weights))
        for codes, bins in ((colours, COLOUR_BINS), (patterns, PATTERNS))
        for weights in (on_object, None)
    ]
    distances = 1 + NOISE - xp.stack(overlaps, axis=1)
    references = backend.to_device(batch.references, np.float32)[:, None]
    ratios = distances / (UNUSUAL * batch.per_image(batch.reference_sums(distances) / references))
    oddness = ratios[:, 0] * ratios[:, 1] * ratios[:, 2] * ratios[:, 3]
    presence = xp.minimum(overlaps[0] / SHARED_COLOUR, 1) / (1 + oddness)
    return xp.maximum(presence, backend.to_device(batch.sizes[batch.group] == 1))


def _overlap_with_others(batch: Batch, counts: Array) -> Array:
    """The Bhattacharyya coefficient between each histogram and the other references' centre."""
    backend, xp = batch.backend, batch.backend.xp
    counts = counts.astype(np.float32)
    own = xp.sqrt(counts / backend.total(counts)[:, None])
    others = batch.sums_of_others(own)
    return backend.total(own * others) / xp.sqrt(backend.total(others * others) + 1e-9)

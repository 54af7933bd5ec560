"""Whether an image holds its group's object, judged by colour."""

import numpy as np

from cosal_dask.kernels import Array
from cosal_dask.saliency.batch import Batch
from cosal_dask.saliency.features import COLOUR_BINS, colour_bins
from cosal_dask.saliency.scaling import as_bytes

STRIDE = 7


def colour_presence(batch: Batch, features: Array, maps: Array) -> Array:
    """The Bhattacharyya coefficient between each object's colours and the other images' objects'.

    An image alone in its group scores 1.
    """
    backend, xp = batch.backend, batch.backend.xp
    bins = colour_bins(backend.to_device(features[:, :3, ::STRIDE]))
    weights = xp.maximum(as_bytes(maps[:, ::STRIDE] ** 4), 1)
    own = backend.histogram(bins, COLOUR_BINS, weights).astype(np.float32)
    own /= backend.total(own)[:, None]
    others = batch.sums_of_others(own)
    overlap = backend.total(xp.sqrt(own * others)) / xp.sqrt(backend.total(others) + 1e-9)
    return xp.maximum(xp.minimum(overlap, 1), backend.to_device(batch.sizes[batch.group] == 1))

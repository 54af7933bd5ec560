"""What each colour says about an object, given where the object roughly is."""

import numpy as np

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.planes import resized, sigmoid
from cosal_dask.saliency.scaling import as_bytes

LEVELS = 12  # of each colour channel, in the histograms
LOGIT_LIMIT = 6

_BLUR = np.exp(-2 * np.subtract.outer(*2 * [np.arange(LEVELS, dtype=np.float32)]) ** 2)


def refiner_inputs(backend: Backend, images: Array, coarse: Array) -> tuple[Array, Array, Array]:
    """The images, the coarse logits at their size, and the log-odds of each pixel's colour."""
    logits = resized(backend, coarse.clip(-LOGIT_LIMIT, LOGIT_LIMIT), images.shape[1])
    levels = images.reshape(len(images), -1, 3).astype(np.uint16) * LEVELS >> 8
    bins = (levels[..., 0] * LEVELS + levels[..., 1]) * LEVELS + levels[..., 2]
    inside = sigmoid(backend, logits.reshape(bins.shape))
    on, off = (_log_likelihood(backend, bins, side * side) for side in (inside, 1 - inside))
    return images, logits, backend.lookup(bins, on - off).reshape(logits.shape)


def _log_likelihood(backend: Backend, bins: Array, weights: Array) -> Array:
    counts = backend.histogram(bins, LEVELS**3, as_bytes(weights)).astype(np.float32) + 1e-3
    blur = backend.to_device(_BLUR)
    for _ in "RGB":
        counts = blur @ counts.reshape(len(bins), -1, LEVELS).transpose(0, 2, 1)
    counts = counts.reshape(len(bins), -1)
    return backend.xp.log(counts / counts.sum(1, keepdims=True) + 1e-4)

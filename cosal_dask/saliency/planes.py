"""Small array functions that NumPy and CuPy share. Planes are square: (n, s, s)."""

import math
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.kernels import Array, Backend


def sigmoid(backend: Backend, values: Array) -> Array:
    return 0.5 + 0.5 * backend.xp.tanh(0.5 * values)


def unit(backend: Backend, vectors: Array) -> Array:
    """Of length 1 along the last axis; zeros stay zeros."""
    return vectors / backend.xp.sqrt((vectors * vectors).sum(-1, keepdims=True) + 1e-24)


def weighted_mean(tokens: Array, weights: Array) -> Array:
    """Of tokens (n, p, d) under weights (n, p)."""
    weights = weights + 1e-12
    return ((weights / weights.sum(1, keepdims=True))[:, None] @ tokens)[:, 0]


def resized(backend: Backend, planes: Array, side: int) -> Array:
    """Averaged if they shrink, and interpolated if they grow."""
    matrix = _resampling(backend, planes.shape[-1], side)
    return matrix @ planes @ matrix.T


def as_patches(backend: Backend, planes: Array, patches: Array) -> Array:
    """The mean (n, p) of planes over each of `patches` (n, p, d)."""
    return resized(backend, planes, math.isqrt(patches.shape[1])).reshape(len(planes), -1)


def as_planes(backend: Backend, values: Array, side: int) -> Array:
    """From a value (n, p) for each patch."""
    grid = math.isqrt(values.shape[1])
    return resized(backend, values.reshape(-1, grid, grid), side)


@cache
def _resampling(backend: Backend, old: int, new: int) -> Array:
    method = cv2.INTER_AREA if new < old else cv2.INTER_LINEAR
    matrix: NDArray[np.float32] = np.eye(old, dtype=np.float32)
    return backend.to_device(cv2.resize(matrix, (old, new), interpolation=method))


def inner(a: Array, b: Array) -> Array:
    return (a * b).sum(1, keepdims=True)


def project(looks: Array, directions: Array) -> Array:
    """Each patch's score (n, p) along its image's direction (n, d)."""
    return (looks @ directions[..., None])[..., 0]

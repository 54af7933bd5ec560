"""Local tokens: a few places of each object, which tell look-alikes apart by their details.

A token is 128 small whole numbers: what the backbone sees at a place, its colour, and where it is.
"""

import math

import numpy as np
from numpy.typing import NDArray

from cosal_dask.distances.vectors import Distances
from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.batch import DETAIL_LENGTH, DETAILS
from cosal_dask.saliency.planes import as_patches, resized

Tokens = NDArray[np.int8]

LOCAL_TOKENS = "local_tokens"
COUNT = 32  # of each image, so that it keeps 4 KB
COLOUR_WEIGHT = 0.6  # of each of three channels, where the backbone's part has 1
PLACES = 128  # the steps in which a place is given, along each side
_SQUARED_LENGTH = DETAIL_LENGTH**2 * (1 + 3 * COLOUR_WEIGHT**2)


def local_tokens(backend: Backend, images: Array, maps: Array, details: Array) -> Array:
    """(n, COUNT, 128), spread evenly over what the maps (n, side * side) mark."""
    xp, side, grid = backend.xp, images.shape[1], math.isqrt(details.shape[1])
    weights = (as_patches(backend, maps.reshape(-1, side, side), details) ** 2 + 1e-6).cumsum(1)
    marks = (xp.arange(COUNT, dtype=np.float32) + 0.5) / COUNT * weights[:, -1:]
    patches = (weights[:, None] < marks[..., None]).sum(2)
    chosen = xp.arange(len(images))[:, None], patches

    pixels = xp.moveaxis(images[:, ::2, ::2], 3, 0).astype(np.float32)
    red, green, blue = resized(backend, pixels, grid).reshape(3, len(images), -1)[:, *chosen]
    light = red + green + blue + 30
    hues = 6 * (red - green) / light, 4 * (red + green - 2 * blue) / light
    # As angles, so that the product of two tokens falls with the difference of their colours.
    angles = xp.stack([*hues, 1.2 * xp.log(light / 400)], axis=2)
    colours = COLOUR_WEIGHT * DETAIL_LENGTH * xp.concatenate([xp.cos(angles), xp.sin(angles)], 2)
    places = (xp.stack([patches // grid, patches % grid], axis=2) + 0.5) * (PLACES / grid)
    rest = xp.rint(xp.concatenate([colours, places], axis=2)).clip(-127, 127).astype(np.int8)
    return xp.concatenate([details[chosen], rest], axis=2)


def local_distances(rows: Tokens, columns: Tokens) -> Distances:
    """One less the mean cosine of each token with its best match in the other image, both ways."""
    left = _flat(rows)
    # NumPy halves the work for a product of an array with itself.
    products = left @ (left if columns is rows else _flat(columns)).T
    products = products.reshape(len(rows), COUNT, len(columns), COUNT)
    forth = products.max(axis=1).mean(axis=2)
    back = forth.T if columns is rows else products.max(axis=3).mean(axis=1)
    return np.asarray((1 - (forth + back) / (2 * _SQUARED_LENGTH)).clip(0), np.float32)


def best_matches(query: Tokens, others: Tokens) -> NDArray[np.float32]:
    """For each token (n, COUNT) of `others`, its best cosine with the query's, colour apart."""
    own, theirs = (tokens[..., :DETAILS].astype(np.float32) for tokens in (query[0], others))
    return np.asarray((theirs @ own.T).max(axis=2) / DETAIL_LENGTH**2)


def _flat(tokens: Tokens) -> NDArray[np.float32]:
    return tokens[..., :-2].astype(np.float32).reshape(len(tokens) * COUNT, -1)

"""Showing what a hit shares with the query: the parts of its object that match the query's."""

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.distances.descriptors import THUMBNAILS
from cosal_dask.distances.local import LOCAL_TOKENS, PLACES, best_matches
from cosal_dask.distances.vectors import Descriptors

SHARED_ARRAYS = (THUMBNAILS, "masks")
MATCH = 0.36  # the cosine from which two tokens show the same part
REACH = 8  # of a token, in the steps of its place
COLOUR_SHARE = 0.1  # a colour is shared if the query's object has this share of the hit's amount


def thumbnail_pixels(thumbnails: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Stored thumbnails as RGB, (n, side, side, 3)."""
    return np.array([cv2.cvtColor(planes, cv2.COLOR_YUV2RGB_I420) for planes in thumbnails])


def shared_masks(query: Descriptors, hits: Descriptors) -> NDArray[np.bool_]:
    """At the size of the hits' thumbnails."""
    side = hits[THUMBNAILS].shape[2]
    small = [cv2.resize(255 * m, (side, side), interpolation=cv2.INTER_AREA) for m in hits["masks"]]
    matching = _by_tokens if LOCAL_TOKENS in hits else _by_colour
    return np.asarray((np.array(small) > 127) & matching(query, hits, side))


def _by_tokens(query: Descriptors, hits: Descriptors, side: int) -> NDArray[np.bool_]:
    """The tokens near each pixel vote."""
    tokens, pixels = hits[LOCAL_TOKENS], (np.arange(side, dtype=np.float32) + 0.5) * PLACES / side
    down, across = (np.exp(-abs(tokens[..., axis, None] - pixels) / REACH) for axis in (-2, -1))
    votes = best_matches(query[LOCAL_TOKENS], tokens) - MATCH
    return np.asarray((down * votes[..., None]).transpose(0, 2, 1) @ across > 0)


def _by_colour(query: Descriptors, hits: Descriptors, side: int) -> NDArray[np.bool_]:
    # A colour may fall on either side of a bin's edge.
    near = (abs(np.subtract.outer(*2 * [np.arange(8)])) <= 1).astype(np.float32)
    counts = np.concatenate([query["foreground"], hits["foreground"]]).astype(np.float32)
    shares = (counts / counts.sum(axis=1, keepdims=True).clip(1)).reshape(-1, 8, 8, 8)
    own = np.einsum("rgb,ri,gj,bk->ijk", shares[0], near, near, near, optimize=True)
    is_shared = (own > COLOUR_SHARE * shares[1:]).astype(np.float32)
    levels = np.moveaxis(thumbnail_pixels(hits[THUMBNAILS]) >> 5, 3, 0)
    planes = is_shared[np.arange(len(is_shared))[:, None, None], *levels]
    return np.array([cv2.blur(plane, (3, 3)) > 0.5 for plane in planes])

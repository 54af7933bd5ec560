"""A stored mask at the image's own size, with its edges moved onto the image's.

This is the fast guided filter (He and Sun, 2015). Around each stored pixel it fits the mask as a
linear function of colour, and it applies that function to the full-size pixels near an edge.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.io.images.scaling import Pixels, scale_mask, shrink

_WINDOW = 5  # stored pixels
_RIDGE = 1e-3
_STORED_SHARE = 0.25  # keeps thin parts that have no colour of their own
_LARGE = 8  # times the stored size
_STRIP_ROWS = 64
_COLOUR_PAIRS = [(0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2)]


def snap_mask(mask: NDArray[np.uint8], image: Pixels) -> NDArray[np.bool_]:
    """`mask` (side, side) of 0 and 1, for the RGB `image`, as booleans of the image's size."""
    side, (height, width) = len(mask), image.shape[:2]
    if max(height, width) <= side or mask.min() == mask.max():
        return scale_mask(mask, (height, width))
    weights = _fit(mask.astype(np.float32), _sampled(image, side).astype(np.float32) / 255)
    near_edge = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((_WINDOW + 2,) * 2, np.uint8))
    snapped = cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST)
    down, across = side / height, side / width
    # Strips keep the full-size weights in the cache, and skip what is far from any edge.
    for top in range(0, height, _STRIP_ROWS):
        bottom = min(top + _STRIP_ROWS, height)
        columns = np.flatnonzero(near_edge[int(top * down) : int(bottom * down) + 1].any(axis=0))
        if not len(columns):
            continue
        left, right = int(columns[0] / across), min(int((columns[-1] + 1) / across) + 1, width)
        to_stored = [[across, 0, (left + 0.5) * across - 0.5], [0, down, (top + 0.5) * down - 0.5]]
        strip: NDArray[Any] = cv2.warpAffine(
            weights,
            np.array(to_stored),
            (right - left, bottom - top),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        strip *= cv2.cvtColor(image[top:bottom, left:right], cv2.COLOR_RGB2RGBA)
        snapped[top:bottom, left:right] = strip @ np.ones(4, np.float32) > 0.5 * 255
    if min(height, width) > _LARGE * side:
        left, top, wide, high = cv2.boundingRect(snapped)
        # So far beyond the stored size, the sensor's noise would fray the edge.
        if (box := snapped[top : top + high, left : left + wide]).size:
            box[:] = cv2.medianBlur(box, 5)
    return np.asarray(snapped).view(np.bool_)


def _sampled(image: Pixels, side: int) -> Pixels:
    """A few samples for each stored pixel do as well as a large photo's thousand."""
    if min(image.shape[:2]) > _LARGE * side:
        image = np.asarray(cv2.resize(image, (4 * side, 4 * side)), np.uint8)
    return shrink(image, side)


def _mean(plane: NDArray[Any]) -> NDArray[Any]:
    return cv2.blur(plane, (_WINDOW, _WINDOW))


def _fit(mask: NDArray[np.float32], colours: NDArray[Any]) -> NDArray[Any]:
    """Weights for red, green, blue and 1, by ridge regression in each window."""
    planes = cv2.split(colours)
    means, mask_mean = [_mean(plane) for plane in planes], _mean(mask)
    r, g, b = (_mean(p * mask) - m * mask_mean for p, m in zip(planes, means, strict=True))
    rr, rg, rb, gg, gb, bb = (
        _mean(planes[i] * planes[j]) - means[i] * means[j] + _RIDGE * (i == j)
        for i, j in _COLOUR_PAIRS
    )
    # Cramer's rule on whole planes is twenty times as fast as a batched solver.
    c_rr, c_rg, c_rb = gg * bb - gb * gb, rb * gb - rg * bb, rg * gb - rb * gg
    c_gg, c_gb, c_bb = rr * bb - rb * rb, rg * rb - rr * gb, rr * gg - rg * rg
    scale = (1 - _STORED_SHARE) / (rr * c_rr + rg * c_rg + rb * c_rb)
    rows = ((c_rr, c_rg, c_rb), (c_rg, c_gg, c_gb), (c_rb, c_gb, c_bb))
    slopes = [(x * r + y * g + z * b) * scale for x, y, z in rows]
    offset = (1 - _STORED_SHARE) * mask_mean - sum(
        s * m for s, m in zip(slopes, means, strict=True)
    )
    return cv2.merge([*map(_mean, slopes), _mean(offset) + _STORED_SHARE * mask])

"""Soft edges for cutouts: how much of each pixel of the rim is the object, and its own colour.

Near the mask's edge, a pixel is taken for a mix of the object's and the background's colours close
by. The object's colour then comes from the blur fusion of Forte and Pitié (2021).
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.io.images.scaling import Pixels

SPECK = 0.01  # a piece is dropped below this share of the largest
PINHOLE = 0.004  # and a hole is filled below this one
LEAST_RIM, RIM_SHARE = 4, 1 / 500  # on each side of the edge: pixels, and a share of the long side
DISTINCT = 30  # colours so many levels apart say as much about a pixel as the mask does
CLEAR = 0.06  # less cover than this is noise
_TILE = 128


def tidied(mask: NDArray[np.bool_]) -> Pixels:
    """Without specks and pinholes, as 0 and 1."""
    plane = mask.astype(np.uint8)
    outlines, tree = cv2.findContours(plane, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    areas = [cv2.contourArea(outline) for outline in outlines]
    largest = max(areas, default=0)
    for is_hole, share in ((False, SPECK), (True, PINHOLE)):
        for number, outline in enumerate(outlines):
            parent = tree[0, number, 3]
            is_kind = parent >= 0 and areas[parent] >= SPECK * largest if is_hole else parent < 0
            if is_kind and areas[number] < share * largest:
                cv2.fillPoly(plane, [outline], (int(is_hole),))
    return plane


def matted(colours: Pixels, mask: Pixels) -> Pixels:
    """RGBA. The background is erased, not just hidden: it would travel with the file."""
    result = np.asarray(cv2.copyTo(cv2.cvtColor(colours, cv2.COLOR_RGB2RGBA), mask), np.uint8)
    rim = max(LEAST_RIM, round(RIM_SHARE * max(mask.shape)))
    square = np.ones((2 * rim + 1,) * 2, np.uint8)
    inner, outer = cv2.erode(mask, square), cv2.dilate(mask, square)
    reach = 3 * rim
    for top in range(0, mask.shape[0], _TILE):
        for left in range(0, mask.shape[1], _TILE):
            tile = np.s_[top : top + _TILE, left : left + _TILE]
            rows, columns = np.nonzero(outer[tile] > inner[tile])
            if len(rows):
                rows, columns = rows + top, columns + left
                up, back = max(rows[0] - reach, 0), max(columns.min() - reach, 0)
                around = np.s_[up : rows[-1] + reach + 1, back : columns.max() + reach + 1]
                planes = colours[around], mask[around], inner[around], outer[around]
                result[rows, columns] = _rim(*planes, (rows - up, columns - back), rim)
    return result


def _rim(colours: Pixels, mask: Pixels, inner: Any, outer: Any, at: Any, rim: int) -> Any:
    values, window = cv2.cvtColor(colours, cv2.COLOR_RGB2RGBA), (6 * rim + 1,) * 2

    def near(sure: Any, likely: Any) -> tuple[Any, Any]:
        """The mean colour around each pixel, and its variance. A thin part has no sure pixels."""
        chosen = [cv2.copyTo(values, where) for where in (sure, likely)]
        sums = [cv2.boxFilter(each, cv2.CV_32F, window)[at] for each in chosen]
        total, share = sums[0] + 0.02 * sums[1], sums[0][:, 3:] / 255 + 1e-9
        squares = cv2.sqrBoxFilter(chosen[0], cv2.CV_32F, window)[at][:, :3]
        variance = (squares / share - (sums[0][:, :3] / share) ** 2).sum(axis=1).clip(0)
        return 255 * total[:, :3] / (total[:, 3:] + 1e-9), variance

    (front, front_variance), (back, back_variance) = near(inner, mask), near(1 - outer, 1 - mask)
    line, own = front - back, np.float32(colours[at])
    length = np.einsum("nc,nc->n", line, line) + 1e-3
    mixed = (np.einsum("nc,nc->n", own - back, line) / length).clip(0, 1)
    misfit = own - back - mixed[:, None] * line
    # Colour decides where the two sides differ and explain the pixel, and else the mask does.
    variance = np.where(mask[at], front_variance, back_variance)
    doubt = DISTINCT**2 + 8 * (np.einsum("nc,nc->n", misfit, misfit) + variance)
    trust = (length / doubt / 4).clip(0, 1)
    wide, narrow = (
        cv2.blur(mask.astype(np.float32), (2 * radius + 1,) * 2)[at] for radius in (rim, rim // 3)
    )
    # A bright blade of grass is no part of a white bird.
    low, high = ((2 * np.sqrt(v / length)).clip(0, 0.45) for v in (back_variance, front_variance))
    mixed = ((mixed - low) / (1 - low - high)).clip(0, 1)
    # So that the rim ends in what lies beside it.
    mixed = mixed.clip(1 - 8 * (1 - wide), 8 * wide)
    alpha = ((narrow + trust**2 * (mixed - narrow) - CLEAR) / (1 - 2 * CLEAR)).clip(0, 1)[:, None]
    pure = front + alpha * (own - alpha * front - (1 - alpha) * back)
    return np.rint(np.hstack([pure.clip(0, 255), 255 * alpha]) * (alpha > 1 / 500))

"""Telling a mask's separate objects apart."""

from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

GAP = 0.02  # of the side: pieces that are nearer are one object, with something before it
SPECK = 0.02  # of the largest object


def separate_objects(mask: NDArray[np.bool_]) -> tuple[int, NDArray[np.uint16]]:
    """Their number, and labels from 1 for the pixels in and just around each, the largest first."""
    labels, areas = _pieces(mask.view(np.uint8))
    kept = np.argsort(np.negative(areas), kind="stable")[: _count(areas)]
    numbers = np.zeros(len(areas), np.uint16)
    numbers[kept] = np.arange(1, len(kept) + 1)
    return len(kept), numbers[labels]


def count_objects(mask: NDArray[np.uint8]) -> int:
    return _count(_pieces(mask)[1])


def _count(areas: list[float]) -> int:
    least = SPECK * max(areas)
    return sum(area > least for area in areas)


def _pieces(mask: NDArray[np.uint8]) -> tuple[NDArray[Any], list[float]]:
    """Labels, and their relative areas. The background is 0, and has none."""
    grown = cv2.dilate(mask, _square(len(mask)))
    count, labels = cv2.connectedComponents(grown, ltype=cv2.CV_16U)
    if count <= 2:
        return labels, [0.0, 1.0][:count]
    return labels, cv2.calcHist([labels], [0], mask, [count], [0, count]).ravel().tolist()


@cache
def _square(side: int) -> NDArray[np.uint8]:
    return np.ones(2 * [2 * max(round(GAP * side / 2), 1) + 1], np.uint8)

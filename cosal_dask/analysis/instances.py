"""Telling a mask's separate objects apart."""

import cv2
import numpy as np
from numpy.typing import NDArray

GAP = 0.02  # of the side: pieces that are nearer are one object, with something before it
SPECK = 0.02  # of the largest object


def separate_objects(mask: NDArray[np.bool_]) -> tuple[int, NDArray[np.uint16]]:
    """Their number, and labels from 1 for the pixels in and just around each, the largest first."""
    width = 2 * max(round(GAP * len(mask) / 2), 1) + 1
    grown = cv2.dilate(mask.view(np.uint8), np.ones((width, width), np.uint8))
    count, labels = cv2.connectedComponents(grown, ltype=cv2.CV_16U)
    if count <= 2:
        return count - 1, np.asarray(labels, np.uint16)
    areas = np.bincount(labels[mask], minlength=count)
    kept = np.argsort(-areas, kind="stable")[: np.count_nonzero(areas > SPECK * areas.max())]
    numbers = np.zeros(count, np.uint16)
    numbers[kept] = np.arange(1, len(kept) + 1)
    return len(kept), numbers[np.asarray(labels, np.uint16)]

"""Stored maps and masks, scaled to an image's own size."""

import cv2
import numpy as np
from numpy.typing import NDArray


def _scale(plane: NDArray[np.float32], size: tuple[int, int]) -> NDArray[np.float32]:
    height, width = map(int, size)
    shrinks = height <= plane.shape[0] and width <= plane.shape[1]
    interpolation = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(plane, (width, height), interpolation=interpolation), np.float32)


def scale_map(stored: NDArray[np.uint8], size: tuple[int, int]) -> NDArray[np.float32]:
    """Floats in [0, 1] at `size` (height, width)."""
    scaled = _scale(stored.astype(np.float32) / np.float32(255), size)
    return np.clip(scaled, 0, 1, out=scaled)


def scale_mask(stored: NDArray[np.uint8], size: tuple[int, int]) -> NDArray[np.bool_]:
    """Booleans at `size` (height, width), with edges interpolated rather than stepped."""
    return _scale(stored.astype(np.float32), size) > 0.5

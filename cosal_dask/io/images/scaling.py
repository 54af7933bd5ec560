"""Pictures down to the working size, and stored maps and masks up to an image's own."""

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Size = tuple[int, int]  # height and width


def shrink(pixels: Pixels, side: int) -> Pixels:
    """Scale to a square, with every pixel contributing."""
    height, width = pixels.shape[:2]
    if max(height, width) > 4 * side:
        # OpenCV averages areas only if neither axis grows.
        pixels = resize(pixels, min(height, side), min(width, side), cv2.INTER_AREA)
    elif max(height, width) > 2 * side:
        # Two bilinear halvings come close to that, in a fifth of the time.
        pixels = resize(pixels, 2 * side, 2 * side, cv2.INTER_LINEAR)
    return resize(pixels, side, side, cv2.INTER_LINEAR)


def resize(pixels: Pixels, height: int, width: int, interpolation: int) -> Pixels:
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=interpolation))


def _scale(plane: NDArray[np.float32], size: Size) -> NDArray[np.float32]:
    height, width = map(int, size)
    shrinks = height <= plane.shape[0] and width <= plane.shape[1]
    interpolation = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(plane, (width, height), interpolation=interpolation), np.float32)


def scale_map(stored: NDArray[np.uint8], size: Size) -> NDArray[np.float32]:
    """Floats in [0, 1] at `size` (height, width)."""
    scaled = _scale(stored.astype(np.float32) / np.float32(255), size)
    return np.clip(scaled, 0, 1, out=scaled)


def scale_mask(stored: NDArray[np.uint8], size: Size) -> NDArray[np.bool_]:
    """Booleans at `size` (height, width), with edges interpolated rather than stepped."""
    return _scale(stored.astype(np.float32), size) > 0.5

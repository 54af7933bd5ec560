"""A cutout as a shop shows it: trimmed or in a square, and on a plain colour."""

import cv2
import numpy as np
from PIL import Image, ImageColor

from cosal_dask.errors import UsageError
from cosal_dask.io.images.scaling import Pixels


def colour_of(name: str) -> tuple[int, ...]:
    try:
        return ImageColor.getrgb(name)[:3]
    except ValueError:
        raise UsageError(
            f"{name!r} is no colour: give a name such as white, or '#f5f5f5'"
        ) from None


def trimmed(rgba: Pixels) -> Pixels:
    """An empty cutout becomes one pixel."""
    left, top, width, height = cv2.boundingRect(cv2.extractChannel(rgba, 3))
    return rgba[top : top + max(height, 1), left : left + max(width, 1)]


def squared(rgba: Pixels, pad: float) -> Pixels:
    """In the middle of a square, of whose side `pad` is left free at either end."""
    height, width = rgba.shape[:2]
    side = round(max(height, width) / (1 - 2 * pad))
    top, left = (side - height) // 2, (side - width) // 2
    return np.pad(rgba, ((top, side - height - top), (left, side - width - left), (0, 0)))


def on_colour(rgba: Pixels, name: str) -> Pixels:
    cutout = Image.fromarray(rgba)
    canvas = Image.new("RGB", cutout.size, colour_of(name))
    canvas.paste(cutout, mask=cutout)
    return np.asarray(canvas)

"""What the classifier knows about each pixel: its appearance, and the last round's opinions."""

from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.io.images.scaling import Pixels

Floats = NDArray[np.float32]

SIDE = 128
# Two codes describe a pixel: fine (L, a, b); and texture with coarse (L, a, b).
CODE_SHAPES = ((16, 32, 32), (16, 16, 8, 8))
CODES = 16_384
APPEARANCE = 6  # planes
CONTEXT = 14

_COLOURS = 8 * 16 * 16
_RIM = np.pad(np.zeros((SIDE - 16,) * 2, bool), 8, constant_values=True)
_REACH = 20
_RAYS = [(y * r, x * r) for r in (6, _REACH) for y, x in ((0, 1), (1, 0), (0, -1), (-1, 0))]


def _mean(plane: NDArray[Any], window: int) -> Floats:
    return np.asarray(cv2.blur(plane, (window, window)), np.float32)


def _level(plane: NDArray[Any], low: int, step: int, levels: int) -> NDArray[np.int16]:
    table = ((np.arange(256) - low) // step).clip(0, levels - 1).astype(np.int16)
    return np.asarray(cv2.LUT(plane, table), np.int16)


@dataclass(frozen=True)
class View:
    """One image, as far as it can be described without a model."""

    codes: tuple[NDArray[np.intp], NDArray[np.intp]]
    colours: NDArray[np.intp]  # coarse, to pool opinions within the image
    colour_counts: NDArray[np.intp]
    planes: list[Floats]

    @classmethod
    def of(cls, image: Pixels) -> Self:
        """From RGB (SIDE, SIDE, 3)."""
        lab = cv2.cvtColor(image, cv2.COLOR_RGB2Lab)
        light, a, b = cv2.split(lab)
        grey = light.astype(np.float32)
        texture = np.log1p(_mean(abs(grey - _mean(grey, 3)), 5))
        fine = (_level(light, 0, 16, 16) * 32 + _level(a, 48, 5, 32)) * 32 + _level(b, 48, 5, 32)
        textured = np.minimum(texture * 4, 15).astype(np.int16) * 16 + _level(light, 0, 16, 16)
        textured = (textured * 8 + _level(a, 96, 8, 8)) * 8 + _level(b, 96, 8, 8)
        coarse = _level(light, 0, 32, 8) * 16 + _level(a, 48, 10, 16)
        colours = (coarse * 16 + _level(b, 48, 10, 16)).astype(np.intp)
        counts = np.bincount(colours.ravel(), minlength=_COLOURS)
        on_rim = np.bincount(colours[_RIM], minlength=_COLOURS) / (counts + 2)
        # Nothing here says "central" or "stands out": any object would satisfy that.
        planes = [texture, on_rim.astype(np.float32)[colours]]
        return cls((fine.astype(np.intp), textured.astype(np.intp)), colours, counts, planes)

    def appearance(self, likelihoods: Floats) -> list[Floats]:
        """`likelihoods` (2, 2, CODES) has each code's logarithm, on the object and off it."""
        pairs = zip(self.codes, likelihoods, strict=True)
        return [*self.planes, *(table[codes] for codes, tables in pairs for table in tables)]

    def context(self, opinion: Floats) -> list[Floats]:
        """The last round's map around each pixel, along rays, and on all pixels of its colour."""
        totals = np.bincount(self.colours.ravel(), opinion.ravel(), _COLOURS)
        alike = (totals / (self.colour_counts + 1)).astype(np.float32)[self.colours]
        near = _mean(opinion, 9)
        padded = np.zeros((SIDE + 2 * _REACH,) * 2, np.float32)
        padded[_REACH:-_REACH, _REACH:-_REACH] = near
        rays = [padded[_REACH + y :, _REACH + x :][:SIDE, :SIDE] for y, x in _RAYS]
        around = [_mean(opinion, 3), near, _mean(opinion, 31)]
        return [opinion, *around, alike, _mean(alike, 7), *rays]

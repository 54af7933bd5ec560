"""A decoded picture, and how it is flattened and scaled for analysis."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.io.images.colours import transform_to_srgb
from cosal_dask.io.images.scaling import Pixels, Size, resize, shrink

_BACKDROPS = (255, 0, 128)


@dataclass(frozen=True, slots=True)
class Picture:
    """Upright. Its RGB `colours` are smaller than `size` if it was decoded for a working size."""

    colours: Pixels
    size: Size
    alpha: Pixels | None = None  # None if it is opaque
    profile: bytes = b""  # of its colours; none means sRGB

    def rgb(self, side: int | None = None) -> Pixels:
        """In sRGB, on a plain backdrop, and scaled to `side` x `side` if given."""
        if not (transform := transform_to_srgb(self.profile, "RGB")):
            return self.flat(side)
        from PIL import Image

        return np.asarray(transform.apply(Image.fromarray(self.flat(side))))

    def flat(self, side: int | None = None, backdrops: Sequence[int] = _BACKDROPS) -> Pixels:
        """The same in its own colour space, which saves time where only edges matter."""
        pixels = self.colours
        if self.alpha is not None:
            pixels = _on_backdrop(pixels, self.alpha, backdrops)
        return pixels if side is None else shrink(pixels, side)

    def visible(self, side: int) -> NDArray[np.bool_] | None:
        """Which pixels at the working size are not wholly transparent. None if it is opaque."""
        if self.alpha is None:
            return None
        shown = np.asarray(cv2.threshold(self.alpha, 0, 255, cv2.THRESH_BINARY)[1], np.uint8)
        return resize(shown, side, side, cv2.INTER_AREA) > 0


def _on_backdrop(colours: Pixels, alpha: Pixels, greys: Sequence[int]) -> Pixels:
    """On the first of the greys against which nearly all of the object stands out."""
    from PIL import Image

    some = np.s_[:: len(alpha) // 128 + 1, :: alpha.shape[1] // 128 + 1]
    shown = colours[some][alpha[some] > 0].astype(np.int16)
    lost = [np.count_nonzero(abs(shown - grey).max(axis=1) < 48) for grey in greys]
    grey = greys[int(np.maximum(lost, len(shown) // 50).argmin())]
    canvas = Image.new("RGB", alpha.shape[::-1], (grey, grey, grey))
    canvas.paste(Image.fromarray(colours), mask=Image.fromarray(alpha))
    return np.asarray(canvas)

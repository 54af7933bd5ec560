"""One result as a map, a mask or a cutout, at its image's own size."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.errors import CosalError
from cosal_dask.export import framing, sam
from cosal_dask.export.folder import OutputFolder
from cosal_dask.export.matting import matted, tidied
from cosal_dask.export.options import Options
from cosal_dask.export.snapping import snap_mask
from cosal_dask.io import outputs
from cosal_dask.io.images.picture import Picture
from cosal_dask.io.images.scaling import Pixels, scale_mask
from cosal_dask.io.loading import as_picture, frame_time
from cosal_dask.io.sources.base import Item
from cosal_dask.store.originals import check_unchanged
from cosal_dask.store.walk import Frame, StoredImage, full_size_map

Kind = Literal["maps", "masks", "cutouts"]


@dataclass(frozen=True)
class Renderer:
    find: Callable[[str], Item]  # where each id's pixels are
    options: Options

    def write(self, result: StoredImage, folder: OutputFolder) -> bool:
        """Write its PNG file, and say whether that shows anything."""
        what, profile = self.options.what, b""
        if what == "maps":
            pixels = self.map(result)
        elif what == "masks":
            pixels = self.mask(result).view(np.uint8) * np.uint8(255)
        else:
            pixels, profile = self.cutout(result)
        folder.write({f"{result.name}.png": outputs.encode_png(pixels, what, profile)})
        return what == "maps" or bool(result.arrays["masks"].any())

    def map(self, result: StoredImage) -> Pixels:
        own = full_size_map(result)
        if not self.options.refine:
            return own
        # Mostly the mask, so that the map still crosses one half at its edge.
        return np.asarray(
            cv2.addWeighted(own, 0.45, self.mask(result).view(np.uint8), 0.55 * 255, 0)
        )

    def mask(self, result: StoredImage, picture: Picture | None = None) -> NDArray[np.bool_]:
        stored, options = result.arrays["masks"], self.options
        if result.hint and result.hint.fits(stored, result.size):
            return result.hint.full_mask()
        if picture is None and not (options.snap or options.refine):
            return scale_mask(stored, result.size)
        picture = picture or self.picture(result)
        mask = (
            snap_mask(stored, picture.flat()) if options.snap else scale_mask(stored, result.size)
        )
        if options.refine:
            logits, kept = sam.refined_logits(stored, picture.rgb())
            around = cv2.dilate(kept.view(np.uint8), np.ones((5, 5), np.uint8))
            mask &= scale_mask(np.asarray(around, np.uint8), result.size)
            mask |= cv2.resize(logits, result.size[::-1]) > 0
        return mask if picture.alpha is None else mask & (picture.alpha > 0)

    def cutout(self, result: StoredImage) -> tuple[Pixels, bytes]:
        """In OpenCV's order of channels, with its colour profile."""
        picture, options = self.picture(result), self.options
        # Phones shoot in Display P3, whose strongest colours sRGB cannot hold.
        colours, profile = picture.colours, picture.profile
        if options.background:
            colours, profile = replace(picture, alpha=None).rgb(), b""
        mask = tidied(self.mask(result, picture))
        if picture.alpha is None:
            rgba = matted(colours, mask)
        else:  # its own edges are the soft ones
            shown = mask * (picture.alpha > 0)
            rgba = np.asarray(cv2.copyTo(np.dstack([colours, picture.alpha]), shown), np.uint8)
        if options.crop or options.pad is not None:
            rgba = framing.trimmed(rgba)
        if options.pad is not None:
            rgba = framing.squared(rgba, options.pad)
        if options.background:
            return framing.on_colour(rgba, options.background)[..., ::-1], profile
        return np.asarray(cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGRA), np.uint8), profile

    def picture(self, result: StoredImage) -> Picture:
        item = self.find(result.id)
        picture = as_picture(item) if result.frame is None else result.frame.picture
        # A prediction has no thumbnail: it was made from this file a moment ago.
        if (thumbnail := result.arrays.get("thumbnails")) is not None:
            check_unchanged(picture, item, result.size, thumbnail, len(result.arrays["masks"]))
        return picture


def read_ahead(item: Item) -> Frame | None:
    """A video's frame, to be called in order: threads that pass each other would each seek.

    None for a picture, and for a failure, which the read that follows will report.
    """
    if item.frame is not None:
        with suppress(CosalError):
            return Frame(as_picture(item), frame_time(item))
    return None

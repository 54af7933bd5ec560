"""One result as a map, a mask or a cutout, at its image's own size."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.errors import CosalError
from cosal_dask.export.folder import OutputFolder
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
    find: Callable[[str], Item] | None  # where each id's pixels are; maps need none
    snap: bool = True
    crop: bool = False

    def write(self, what: Kind, result: StoredImage, folder: OutputFolder) -> bool:
        """Write its PNG file, and say whether that shows anything."""
        profile = b""
        if what == "maps":
            pixels = full_size_map(result)
        elif what == "masks":
            pixels = self.mask(result).view(np.uint8) * np.uint8(255)
        else:
            picture = self.picture(result)
            # Phones shoot in Display P3, whose strongest colours sRGB cannot hold.
            pixels, profile = self.cutout(result, picture), picture.profile
        outputs.write_png(folder.place(f"{result.name}.png"), pixels, what, profile)
        return what == "maps" or bool(result.arrays["masks"].any())

    def mask(self, result: StoredImage, picture: Picture | None = None) -> NDArray[np.bool_]:
        stored = result.arrays["masks"]
        if picture is None and not self.snap:
            return scale_mask(stored, result.size)
        picture = picture or self.picture(result)
        mask = snap_mask(stored, picture.flat()) if self.snap else scale_mask(stored, result.size)
        return mask if picture.alpha is None else mask & (picture.alpha > 0)

    def cutout(self, result: StoredImage, picture: Picture) -> Pixels:
        """BGRA. The background is erased, not just hidden: it would travel with the file."""
        mask = self.mask(result, picture).view(np.uint8)
        left, top, width, height = cv2.boundingRect(mask)
        box = np.s_[top : top + max(height, 1), left : left + max(width, 1)]
        bgra = np.asarray(cv2.cvtColor(picture.colours[box], cv2.COLOR_RGB2BGRA), np.uint8)
        if picture.alpha is not None:
            bgra[..., 3] = picture.alpha[box]
        piece = np.asarray(cv2.copyTo(bgra, mask[box]), np.uint8)
        if self.crop:
            return piece
        whole = np.zeros((*mask.shape, 4), np.uint8)
        whole[box] = piece
        return whole

    def picture(self, result: StoredImage) -> Picture:
        assert self.find is not None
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

"""One result as a map, a mask or a cutout, at its image's own size."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.collection import Item, outputs, read_image, urls
from cosal_dask.collection.decoding import Pixels
from cosal_dask.collection.loading import frame_time
from cosal_dask.errors import CosalError
from cosal_dask.export.folder import OutputFolder
from cosal_dask.export.snapping import snap_mask
from cosal_dask.resize import scale_mask
from cosal_dask.results import Frame, Result, full_size_map

Picture = Literal["maps", "masks", "cutouts"]

_HEADER_BYTES = 2**17


@dataclass(frozen=True)
class Artist:
    find: Callable[[str], Item] | None  # where each id's pixels are; maps need none
    snap: bool = True
    crop: bool = False

    def write(self, what: Picture, result: Result, folder: OutputFolder) -> bool:
        """Write its PNG file, and say whether that shows anything."""
        profile = b""
        if what == "maps":
            picture = full_size_map(result)
        elif what == "masks":
            picture = self.mask(result).view(np.uint8) * np.uint8(255)
        else:
            picture, profile = self.cutout(result), _colour_profile(self._item(result))
        outputs.write_png(folder.place(f"{result.name}.png"), picture, profile)
        return what == "maps" or bool(result.arrays["masks"].any())

    def mask(self, result: Result, image: Pixels | None = None) -> NDArray[np.bool_]:
        stored = result.arrays["masks"]
        if not self.snap or not stored.any():
            return scale_mask(stored, result.size)
        return snap_mask(stored, self.image(result) if image is None else image)

    def cutout(self, result: Result) -> Pixels:
        """BGRA. The background is erased, not just hidden: it would travel with the file."""
        image = self.image(result)
        mask = self.mask(result, image).view(np.uint8)
        left, top, width, height = cv2.boundingRect(mask)
        box = np.s_[top : top + max(height, 1), left : left + max(width, 1)]
        opaque = cv2.cvtColor(image[box], cv2.COLOR_RGB2BGRA)
        piece = np.asarray(cv2.copyTo(opaque, mask[box]), np.uint8)
        if self.crop:
            return piece
        whole = np.zeros((*mask.shape, 4), np.uint8)
        whole[box] = piece
        return whole

    def image(self, result: Result) -> Pixels:
        image = result.frame.pixels if result.frame else read_image(self._item(result))
        if image.shape[:2] != result.size:
            raise CosalError("the image has changed size since the run; run again first")
        return image

    def _item(self, result: Result) -> Item:
        assert self.find is not None
        return self.find(result.id)


def read_ahead(item: Item) -> Frame | None:
    """A video's frame, to be called in order: threads that pass each other would each seek.

    None for a picture, and for a failure, which the read that follows will report.
    """
    if item.frame is not None:
        with suppress(CosalError):
            return Frame(read_image(item), frame_time(item))
    return None


def _colour_profile(item: Item) -> bytes:
    """Phones shoot in Display P3, which looks washed out if it is taken for sRGB."""
    from PIL import Image

    if item.frame is not None:
        return b""
    try:
        with _open(item.location) as file:
            profile = bytes(Image.open(file).info.get("icc_profile") or b"")
    except Exception:  # the pixels were read, so only their metadata is at fault
        return b""
    return profile if profile.startswith(b"RGB ", 16) else b""


def _open(location: str) -> IO[bytes]:
    if not urls.is_url(location):
        return Path(location).open("rb")
    system, path = urls.file_system(location)
    remote: IO[bytes] = system.open(path, "rb", block_size=_HEADER_BYTES)
    return remote

"""Folders of masks and maps, in whichever form they were saved."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.errors import CosalError
from cosal_dask.io.naming import without_extension
from cosal_dask.io.sources.folder import FolderSource

if TYPE_CHECKING:
    from PIL import Image

_GREY_PNG = b"\x08\x00"  # bit depth and colour type, at byte 24
_DARKEST_COLOUR = 32  # VOC's palette goes down to 64


class PictureFolder:
    """The pictures under a folder, by their relative paths without extension."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if not Path(folder).is_dir():
            raise CosalError(f"{folder} is not a folder")
        listing = FolderSource(os.fspath(folder), outputs=True)
        self.files: dict[str, str] = {}
        for group in listing.groups():
            for item in group.items:
                name = without_extension(item.id)
                # Some sets keep each mask beside its photo, as a.png beside a.jpg.
                if name not in self.files or item.id.lower().endswith(".png"):
                    self.files[name] = item.location
        for error in listing.errors:
            raise CosalError(f"cannot list {Path(folder, error.folder)}: {error.cause}")

    def first_of(self, names: Iterable[str]) -> str | None:
        return next((name for name in names if name in self.files), None)


def read_map(path: str) -> NDArray[np.uint8]:
    return _decode_grey(Path(path).read_bytes(), path)


def _decode_grey(data: bytes, path: str) -> NDArray[np.uint8]:
    grey = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_GRAYSCALE) if data else None
    if grey is None:
        raise CosalError(f"{path} is not a readable picture")
    return np.asarray(grey)


def read_mask(path: str) -> NDArray[np.bool_]:
    """The object's pixels: white, any colour on black, any label but 0, or what is opaque."""
    data = Path(path).read_bytes()
    if data.startswith(b"PNG", 1) and data.startswith(_GREY_PNG, 24):
        return _bright(_decode_grey(data, path))
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data)) as picture:
            return _object_in(picture)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise CosalError(f"{path} is not a readable picture") from None


def _object_in(picture: "Image.Image") -> NDArray[np.bool_]:
    if picture.mode in ("L", "1", "I", "I;16", "F"):
        return _bright(np.asarray(picture))
    rgba = np.asarray(picture.convert("RGBA"))
    red, green, blue, alpha = cv2.split(rgba)
    if alpha.min() != alpha.max():
        return _bright(alpha)
    brightest = np.maximum(np.maximum(red, green), blue)
    is_grey = (red == green).all() and (green == blue).all()
    found = (
        _bright(brightest) if is_grey else brightest > min(brightest.max() // 2, _DARKEST_COLOUR)
    )
    if picture.mode == "P" and (found.all() or not found.any()):
        # A palette with no black, or with nothing else, says nothing: the indices are labels.
        labels = np.asarray(picture)
        return labels > 0 if labels.min() != labels.max() else found
    return found


def _bright(values: NDArray[np.generic]) -> NDArray[np.bool_]:
    """Above half height, as the field does; if nothing is that bright, the values are labels."""
    top = float(values.max())
    return np.asarray(np.greater(values, 32768 if top > 32768 else 128 if top > 128 else 0))

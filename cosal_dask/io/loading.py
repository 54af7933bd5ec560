"""Reading images: retrying what may pass, and naming what will not."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosal_dask.errors import CosalError, MissingDecoderError, UndecodableError
from cosal_dask.io import filesystem, urls
from cosal_dask.io.filesystem import version_of
from cosal_dask.io.images.colours import to_bytes
from cosal_dask.io.images.decoding import decode, from_pillow
from cosal_dask.io.images.picture import Picture
from cosal_dask.io.images.scaling import Pixels, Size
from cosal_dask.io.sources.base import Item, Skipped
from cosal_dask.io.video.frames import FrameReader

Location = Item | str | os.PathLike[str]
FileContent = bytes | bytearray | memoryview


@dataclass(frozen=True, slots=True)
class Loaded:
    """The items that were read, as `pixels` (m, side, side, 3) with their own `sizes` (m, 2)."""

    items: tuple[Item, ...]
    pixels: Pixels
    sizes: NDArray[np.int32]
    skipped: list[Skipped]
    # By id, for the images that have transparency: which of their pixels show anything.
    visible: dict[str, NDArray[np.bool_]] = field(default_factory=dict)


def joined(portions: Sequence[Loaded]) -> Loaded:
    if len(portions) == 1:
        return portions[0]
    return Loaded(
        tuple(item for portion in portions for item in portion.items),
        np.concatenate([portion.pixels for portion in portions]),
        np.concatenate([portion.sizes for portion in portions]),
        [skip for portion in portions for skip in portion.skipped],
        {id: shown for portion in portions for id, shown in portion.visible.items()},
    )


# Serves callers that ask for one frame at a time.
_SHARED_READER = FrameReader()


def load(items: Sequence[Item], side: int, threads: int | None = None) -> Loaded:
    """Read and decode `items` at the working size. A bad file is skipped, never raised.

    By default local files are read on the calling thread, and URLs several at a time.
    """
    pixels = np.empty((len(items), side, side, 3), np.uint8)
    sizes = np.empty((len(items), 2), np.int32)
    visible: dict[str, NDArray[np.bool_]] = {}
    system, videos = filesystem.slowest(item.location for item in items), FrameReader()

    def read(row: int) -> None:
        picture = _decode_item(items[row], side, videos)
        pixels[row], sizes[row] = picture.rgb(side), picture.size
        if (shown := picture.visible(side)) is not None:
            visible[items[row].id] = shown

    errors = system.retry.each(read, range(len(items)), threads or max(system.threads // 2, 1))
    videos.close()
    skipped = [_skipped(item, error) for item, error in zip(items, errors, strict=True) if error]
    kept = [row for row, error in enumerate(errors) if error is None]
    rows = kept if skipped else slice(None)
    return Loaded(tuple(items[row] for row in kept), pixels[rows], sizes[rows], skipped, visible)


def read_image(image: Location) -> Pixels:
    """The whole picture as (height, width, 3) sRGB, upright."""
    return _read_or_raise(image, None).rgb()


def frame_time(frame: Item) -> float | None:
    """The second at which a frame is shown. It is cheap just after reading the frame."""
    if frame.frame is None:
        return None
    return _SHARED_READER.time(
        frame.location, frame.version or version_of(frame.location), frame.frame
    )


def to_working_size(image: Any, side: int) -> tuple[Pixels, Size]:
    """Anything that `as_picture` takes, as (side, side, 3) RGB, and its own (height, width)."""
    picture = as_picture(image, side)
    return picture.rgb(side), picture.size


def as_picture(image: Any, side: int | None = None) -> Picture:
    """From a path, a URL, a file's bytes, an open file, a Pillow image or an array.

    With `side`, a file is decoded only as large as that working size needs.
    An array is grey, RGB or RGBA, of uint8, uint16, bool, or floats in [0, 1].
    """
    if isinstance(image, Picture):
        return image
    if isinstance(image, Item | str | os.PathLike):
        return _read_or_raise(image, side)
    if hasattr(image, "getexif"):
        return from_pillow(image)
    if isinstance(content := image.read() if hasattr(image, "read") else image, FileContent):
        try:
            return decode(bytes(content), side)
        except UndecodableError as error:
            raise CosalError(f"{getattr(image, 'name', 'the given bytes')}: {error}") from None
    if isinstance(content, str):
        raise CosalError("an image file must be opened in binary mode")
    values = np.asarray(image)
    planes = values[..., None] if values.ndim == 2 else values
    if planes.ndim != 3 or planes.shape[2] not in (1, 3, 4) or not planes.size:
        raise CosalError(f"an image must have shape (height, width[, 3 or 4]), not {values.shape}")
    colours = _to_bytes(planes[..., :3])
    alpha = _to_bytes(planes[..., 3]) if planes.shape[2] == 4 else None
    return Picture(
        np.repeat(colours, 3, axis=2) if planes.shape[2] == 1 else colours,
        (planes.shape[0], planes.shape[1]),
        None if alpha is None or alpha.min() == 255 else alpha,
    )


def _to_bytes(values: NDArray[Any]) -> Pixels:
    """Always a copy: the caller may reuse its buffer."""
    if values.dtype == np.uint8:
        return values.copy()
    if values.dtype == np.uint16:
        return to_bytes(values)
    white = 255 if values.dtype.kind in "iu" else 1
    if values.dtype.kind not in "biuf" or not 0 <= values.min() <= values.max() <= white:
        raise CosalError(f"an image of {values.dtype} must hold numbers from 0 to {white}")
    return np.asarray(np.rint(values * np.float32(255 / white)), np.uint8, order="C")


def _skipped(item: Item, error: Exception) -> Skipped:
    if isinstance(error, UndecodableError):
        return Skipped(item.id, str(error), isinstance(error, MissingDecoderError))
    return Skipped(item.id, f"cannot read: {urls.describe_error(error)}", True)


def _read_or_raise(image: Location, side: int | None) -> Picture:
    item = image if isinstance(image, Item) else Item("", os.fspath(image), "")
    retry = filesystem.of(item.location).retry
    (found,) = retry.each(lambda item: _decode_item(item, side, _SHARED_READER), [item])
    if isinstance(found, Exception):
        raise CosalError(f"{urls.redact(item.location)}: {_skipped(item, found).cause}")
    return found


def _decode_item(item: Item, side: int | None, videos: FrameReader) -> Picture:
    if item.frame is None:
        return decode(item.read(), side)
    version = item.version or version_of(item.location)
    return Picture(*videos.read(item.location, version, item.frame, side))

"""Reading images: retrying what may pass, and naming what will not."""

import os
import stat
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosal_dask.collection import urls
from cosal_dask.collection.colours import to_bytes
from cosal_dask.collection.decoding import (
    MissingDecoderError,
    UndecodableError,
    decode,
    from_pillow,
)
from cosal_dask.collection.folders import stamp_of
from cosal_dask.collection.items import Item, Skipped
from cosal_dask.collection.picture import Picture, Pixels, Size
from cosal_dask.collection.video import FrameReader
from cosal_dask.errors import CosalError

MAX_FILE_BYTES = 2**31
LOCAL_RETRY_WAITS = (0.05, 0.2)

Location = Item | str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class Loaded:
    """The items that were read, as `pixels` (m, side, side, 3) with their own `sizes` (m, 2)."""

    items: tuple[Item, ...]
    pixels: Pixels
    sizes: NDArray[np.int32]
    skipped: list[Skipped]
    # By id, for the images that have transparency: which of their pixels show anything.
    visible: dict[str, NDArray[np.bool_]] = field(default_factory=dict)


class _ReadError(Exception):
    """The bytes did not arrive."""


class _MissingFileError(_ReadError):
    """Waiting a moment will not bring them."""


_FAILURES = (_ReadError, UndecodableError)
# Serves callers that ask for one frame at a time.
_SHARED_READER = FrameReader()


def load(items: Sequence[Item], side: int, threads: int | None = None) -> Loaded:
    """Read and decode `items` at the working size. A bad file is skipped, never raised.

    By default local files are read on the calling thread, and URLs several at a time.
    """
    pixels = np.empty((len(items), side, side, 3), np.uint8)
    sizes = np.empty((len(items), 2), np.int32)
    failures: dict[int, Exception] = {}
    visible: dict[str, NDArray[np.bool_]] = {}
    videos = FrameReader()

    def attempt(index: int) -> None:
        try:
            picture = _decode_item(items[index], side, videos)
            pixels[index], sizes[index] = picture.rgb(side), picture.size
            if (shown := picture.visible(side)) is not None:
                visible[items[index].id] = shown
            failures.pop(index, None)
        except _FAILURES as error:
            # A traceback would keep the file's bytes alive.
            failures[index] = type(error)(str(error))

    remote = any(urls.is_url(item.location) for item in items)
    threads = threads or (urls.REMOTE_THREADS // 2 if remote else 1)
    pending: Sequence[int] = range(len(items))
    # Retrying in rounds makes a hundred failures wait no longer than one.
    for wait in (*_retry_waits(remote), None):
        if threads == 1:
            for index in pending:
                attempt(index)
        else:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(attempt, pending))
        pending = [index for index, error in failures.items() if type(error) is _ReadError]
        if not pending or wait is None:
            break
        time.sleep(wait)
    videos.close()

    if not failures:
        return Loaded(tuple(items), pixels, sizes, [], visible)
    kept = [index for index in range(len(items)) if index not in failures]
    skipped = [
        Skipped(items[index].id, str(error), isinstance(error, _ReadError | MissingDecoderError))
        for index, error in sorted(failures.items())
    ]
    return Loaded(tuple(items[i] for i in kept), pixels[kept], sizes[kept], skipped, visible)


def read_image(image: Location) -> Pixels:
    """The whole picture as (height, width, 3) sRGB, upright."""
    return _read_or_raise(image, None).rgb()


def frame_time(frame: Item) -> float | None:
    """The second at which a frame is shown. It is cheap just after reading the frame."""
    if frame.frame is None:
        return None
    return _SHARED_READER.time(frame.location, frame.stamp or stamp_of(frame.location), frame.frame)


def to_working_size(image: Any, side: int) -> tuple[Pixels, Size]:
    """A path, URL, array or Pillow image as (side, side, 3) RGB, and its own (height, width)."""
    picture = as_picture(image, side)
    return picture.rgb(side), picture.size


def as_picture(image: Any, side: int | None = None) -> Picture:
    """With `side`, a file is decoded only as large as that working size needs.

    An array is grey, RGB or RGBA, of uint8, uint16, bool, or floats in [0, 1].
    """
    if isinstance(image, Picture):
        return image
    if isinstance(image, Item | str | os.PathLike):
        return _read_or_raise(image, side)
    if hasattr(image, "getexif"):
        return from_pillow(image)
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


def _retry_waits(remote: bool) -> tuple[float, ...]:
    return urls.REMOTE_RETRY_WAITS if remote else LOCAL_RETRY_WAITS


def _read_or_raise(image: Location, side: int | None) -> Picture:
    if not isinstance(image, Item):
        image = Item(urls.redact(os.fspath(image)), os.fspath(image), "")
    waits = list(_retry_waits(urls.is_url(image.location)))
    while True:
        try:
            return _decode_item(image, side, _SHARED_READER)
        except _FAILURES as error:
            if type(error) is not _ReadError or not waits:
                raise CosalError(f"{urls.redact(image.location)}: {error}") from None
        time.sleep(waits.pop(0))


def _decode_item(item: Item, side: int | None, videos: FrameReader) -> Picture:
    location = item.location
    with _naming_read_failures():
        if item.frame is not None:
            stamp = item.stamp or stamp_of(location)
            return Picture(*videos.read(location, stamp, item.frame, side))
        data = urls.fetch(location) if urls.is_url(location) else _read_file(location)
    return decode(data, side)


@contextmanager
def _naming_read_failures() -> Iterator[None]:
    try:
        yield
    except UndecodableError:
        raise
    except Exception as error:  # each storage library has its own kinds
        lasting = isinstance(error, FileNotFoundError | CosalError)
        kind = _MissingFileError if lasting else _ReadError
        raise kind(f"cannot read: {urls.describe_error(error)}") from None


def _read_file(path: str) -> bytes:
    status = os.stat(path)  # noqa: PTH116 (pathlib costs as much as the read)
    if not stat.S_ISREG(status.st_mode):
        raise UndecodableError("not a file")
    if status.st_size > MAX_FILE_BYTES:
        raise UndecodableError(f"larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.read()

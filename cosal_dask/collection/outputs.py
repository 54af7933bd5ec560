"""Telling our own pictures from the user's, so that they are never read or overwritten.

Each picture that we write is signed. Reading every file's signature would slow a listing, so a
marker file says in which folder trees it is worth looking.
"""

import secrets
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

import cv2

from cosal_dask.collection import urls
from cosal_dask.collection.decoding import Pixels

MARKER = ".cosal-output"


def _chunk(body: bytes) -> bytes:
    return (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)


_CHUNK = _chunk(b"tEXtSoftware\0cosal-dask")
_PNG_HEADER_BYTES = 33
VIDEO_SIGNATURE = "made by cosal-dask"  # the comment in an MP4 file
# The fastest to write, and the smallest too for maps that were scaled up.
_PNG_OPTIONS = (
    *(cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_UP),
    *(cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_RLE),
)


def mark_folder(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).write_text("cosal does not read its own pictures under here as input.\n")


def sign_png(png: bytes, profile: bytes = b"") -> bytes:
    colours = _chunk(b"iCCPsource\0\0" + zlib.compress(profile)) if profile else b""
    return png[:_PNG_HEADER_BYTES] + _CHUNK + colours + png[_PNG_HEADER_BYTES:]


def write_png(path: Path, pixels: Pixels, profile: bytes = b"") -> None:
    """Write a signed PNG, whole or not at all. Channels are in OpenCV's order: grey or BGR(A)."""
    png = cv2.imencode(".png", pixels, _PNG_OPTIONS)[1].tobytes()
    with replacing(path) as file:
        file.write(sign_png(png, profile))


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is complete."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def is_our_output(location: str) -> bool:
    if location.endswith(".mp4"):
        return _is_our_video(location)
    if not location.endswith(".png"):
        return False
    length = _PNG_HEADER_BYTES + len(_CHUNK)
    try:
        if urls.is_url(location):
            system, path = urls.file_system(location)
            return bool(system.cat_file(path, start=0, end=length).endswith(_CHUNK))
        with Path(location).open("rb", buffering=0) as file:
            return file.read(length).endswith(_CHUNK)
    except OSError:
        return False


def _is_our_video(location: str) -> bool:
    from cosal_dask.collection.containers import Container

    try:
        with closing(Container(location)) as container:
            return container.comment == VIDEO_SIGNATURE
    except Exception:  # listing it reports the cause
        return False

"""Telling our own pictures from the user's, so that they are never read or overwritten.

Each picture that we write is signed. Reading every file's signature would slow a listing, so a
marker file says in which folder trees it is worth looking.
"""

import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

import cv2
import numpy as np

from cosal_dask.errors import CosalError
from cosal_dask.io import filesystem
from cosal_dask.io.filesystem.local import drafts_of
from cosal_dask.io.images.scaling import Pixels

MARKER = ".cosal-output"
MARKER_TEXT = b"cosal does not read its own pictures under here as input.\n"
COCO_FILE, YOLO_FILE = "coco.json", "data.yaml"


def _chunk(body: bytes) -> bytes:
    return (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)


_CHUNK = _chunk(b"tEXtSoftware\0cosal-dask")
_KIND = b"tEXtTitle\0"
_PNG_HEADER_BYTES = 33
_JFIF_BYTES, _COMMENT = 20, b"\xff\xfe\0\x0ccosal-dask"
_SIGNATURES = {".png": (_PNG_HEADER_BYTES, _CHUNK), ".jpg": (_JFIF_BYTES, _COMMENT)}
_GREY, _RGBA = 0, 6  # colour types, at byte 25
VIDEO_SIGNATURE = "made by cosal-dask"  # the comment in an MP4 file
# The fastest to write, and the smallest too for maps that were scaled up.
_PNG_OPTIONS = (
    *(cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_UP),
    *(cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_RLE),
)


def mark_folder(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).write_bytes(MARKER_TEXT)


def sign_png(png: bytes, kind: str = "", profile: bytes = b"") -> bytes:
    chunks = _CHUNK + (_chunk(_KIND + kind.encode()) if kind else b"")
    chunks += _chunk(b"iCCPsource\0\0" + zlib.compress(profile)) if profile else b""
    return png[:_PNG_HEADER_BYTES] + chunks + png[_PNG_HEADER_BYTES:]


def sign_jpeg(jpeg: bytes) -> bytes:
    """After the JFIF header, which must come first."""
    return jpeg[:_JFIF_BYTES] + _COMMENT + jpeg[_JFIF_BYTES:]


def encode_png(pixels: Pixels, kind: str = "", profile: bytes = b"") -> bytes:
    """Signed. Channels are in OpenCV's order: grey or BGR(A)."""
    return sign_png(cv2.imencode(".png", pixels, _PNG_OPTIONS)[1].tobytes(), kind, profile)


def write_png(path: Path, pixels: Pixels, kind: str = "") -> None:
    with replacing(path) as file:
        file.write(encode_png(pixels, kind))


def kinds_of(path: str) -> tuple[str, ...]:
    """What a picture or video of ours may be, such as "masks". Nothing if it is not ours."""
    if not is_our_output(path):
        return ()
    if path.endswith(".mp4"):
        return ("overlay",)
    if path.endswith(".jpg"):
        return ("yolo",)
    header = filesystem.of(path).read(path, 0, 128)
    chunk = header[_PNG_HEADER_BYTES + len(_CHUNK) :]
    if chunk.startswith(_KIND, 4):
        return (chunk[4 + len(_KIND) : 8 + int.from_bytes(chunk[:4])].decode(errors="replace"),)
    # Version 0.1 named no kind, so its pixels must tell.
    if header[25] != _GREY:
        return ("cutouts",) if header[25] == _RGBA else ("search hits",)
    grey = cv2.imdecode(
        np.frombuffer(filesystem.of(path).read(path), np.uint8), cv2.IMREAD_GRAYSCALE
    )
    if grey is None or not grey.any():
        return ("maps", "masks")
    return ("masks",) if np.isin(grey, (0, 255)).all() else ("maps",)


def check_replaceable(path: Path, kind: str, is_ours: Callable[[IO[bytes]], bool]) -> None:
    """Refuse unless `path` is free, is an empty file, or is a `kind` that we wrote."""
    if path.is_file():
        with path.open("rb") as file:
            if not file.peek(1) or is_ours(file):
                return
    if path.exists():
        raise CosalError(f"{path} exists and is not a {kind} that cosal wrote; choose another name")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is complete."""
    with drafts_of([path]) as (draft,), draft.open("xb") as file:
        yield file


def is_our_output(location: str) -> bool:
    if location.endswith(".mp4"):
        return _is_our_video(location)
    if location[-4:] not in _SIGNATURES:
        return False
    start, signature = _SIGNATURES[location[-4:]]
    try:
        return filesystem.of(location).read(location, start, start + len(signature)) == signature
    except OSError:
        return False


def _is_our_video(location: str) -> bool:
    from cosal_dask.io.video.containers import Container

    try:
        with closing(Container(location)) as container:
            return container.comment == VIDEO_SIGNATURE
    except Exception:  # listing it reports the cause
        return False

"""Telling our own pictures from the user's, so that they are never read or overwritten.

Each picture that we write is signed. Reading every file's signature would slow a listing, so a
marker file says in which folder trees it is worth looking.
"""

import zlib
from pathlib import Path

from cosal_dask.collection import urls

MARKER = ".cosal-output"

_SIGNATURE = b"tEXtSoftware\0cosal-dask"
_CHUNK = (len(_SIGNATURE) - 4).to_bytes(4) + _SIGNATURE + zlib.crc32(_SIGNATURE).to_bytes(4)
_PNG_HEADER_BYTES = 33


def mark_folder(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).write_text("cosal does not read its own pictures under here as input.\n")


def sign_png(png: bytes) -> bytes:
    return png[:_PNG_HEADER_BYTES] + _CHUNK + png[_PNG_HEADER_BYTES:]


def is_our_output(location: str) -> bool:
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

"""Tar files: WebDataset's shards, or plain folders of photos.

The headers are read here because `tarfile` would add a tenth to a job of the fast methods.
"""

import json
import posixpath
import re
import zlib
from collections.abc import Iterator
from itertools import groupby
from typing import IO, NamedTuple

from cosal_dask.errors import CosalError
from cosal_dask.io.sources.base import ROOT_GROUP
from cosal_dask.io.sources.columns import Columns, lacking, position
from cosal_dask.io.sources.folder import IMAGE_SUFFIXES, is_hidden
from cosal_dask.io.sources.shards.member import Entry, ShardError

BLOCK = 512
_MOST_TEXT_BYTES = 2**20  # of a label, or of an extended header
_PIECE_BYTES = 2**22
_EXTENDED = re.compile(rb"\d+ (path|size)=(.*)\n")


class _File(NamedTuple):
    name: str
    start: int
    size: int
    checksum: int  # of an image
    text: bytes  # of any other small file


def index(file: IO[bytes], columns: Columns, grouped: bool) -> Iterator[Entry]:
    """Files that are named alike up to the first dot are one sample."""
    faults: list[str] = []
    lost, has_labels = [], False
    for key, files in groupby(_files(file, faults), lambda each: _key(each.name)):
        own = {each.name[len(key) + 1 :]: each for each in files}
        images = [each for each in own.values() if each.name.lower().endswith(IMAGE_SUFFIXES)]
        fields = _fields(key, own)
        if has_labels := has_labels or bool(fields):  # so `1.mask.png` belongs to `1.jpg`
            plain = [f for ending, f in own.items() if f".{ending.lower()}" in IMAGE_SUFFIXES]
            images = plain[:1] or images[:1]
        if "image" in columns:
            images = [own[columns["image"]]] if columns["image"] in own else []
        names = list(fields)
        group, id = (
            None if (at := position(names, role, columns, grouped)) is None else fields[names[at]]
            for role in ("group", "id")
        )
        if group is None and ("group" in columns or (fields and "/" not in key)) and images:
            if faults:
                lost += [image.name for image in images]
                continue
            if grouped:
                raise CosalError(f"sample {key}: {lacking('group', names, columns)}")
        if "id" in columns and id is None and images and not faults:
            raise CosalError(f"sample {key}: {lacking('id', names, columns)}")
        for name, start, size, checksum, _ in images:
            if group is None and has_labels and faults:
                lost.append(name)
                continue
            own_group = group or posixpath.dirname(name) or ROOT_GROUP
            own_id = id if id and "id" in columns else name
            yield Entry(own_group, own_id, checksum, size, start, start + size)
    if faults:
        raise ShardError(faults[0] + "".join(f"; {name} has lost its label" for name in lost))


def _key(name: str) -> str:
    folder, slash, file = name.rpartition("/")
    return folder + slash + file.partition(".")[0]


def _fields(key: str, sample: dict[str, _File]) -> dict[str, str]:
    """The keys of its JSON file, and its other small files by their extensions."""
    texts = {ending: each.text for ending, each in sample.items() if each.text}
    try:
        # Numbers keep their spelling, as in a manifest.
        record = json.loads(texts.pop("json", b"{}"), parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        raise CosalError(f"{key}.json is not JSON") from None
    pairs = record.items() if isinstance(record, dict) else ()
    fields = {
        ending: text[:4096].decode(errors="replace").strip() for ending, text in texts.items()
    }
    return fields | {name: value.strip() for name, value in pairs if isinstance(value, str)}


def _files(file: IO[bytes], faults: list[str]) -> Iterator[_File]:
    """Up to the archive's end, or to a fault, which is added to `faults`."""
    length, place, last = file.seek(0, 2), 0, "its start"
    extended: dict[bytes, bytes] = {}
    while True:
        file.seek(place)
        if (header := file.read(BLOCK)) == bytes(BLOCK):
            return
        if (size := _size(header, extended)) is None:
            faults.append(
                f"it is {'damaged' if len(header) == BLOCK else 'cut short'} after {last}"
            )
            return
        start, kind = place + BLOCK, header[156:157]
        place = start + -(-size // BLOCK) * BLOCK
        if kind in b"xL":
            text = file.read(min(size, _MOST_TEXT_BYTES))
            extended |= dict(_EXTENDED.findall(text)) if kind == b"x" else {b"path": _text(text)}
            continue
        prefix = _text(header[345:500]) if header[257:263] == b"ustar\0" else b""
        path, extended = extended.get(b"path") or posixpath.join(prefix, _text(header[:100])), {}
        name = posixpath.normpath(path.decode(errors="backslashreplace")).lstrip("/")
        if start + size > length:
            faults.append(f"it is cut short in {name}")
            return
        last = name
        if kind in b"0\x007" and not is_hidden(name):
            yield _read(file, name, start, size)


def _read(file: IO[bytes], name: str, start: int, size: int) -> _File:
    if not name.lower().endswith(IMAGE_SUFFIXES):
        return _File(name, start, size, 0, file.read(size) if size <= _MOST_TEXT_BYTES else b"")
    checksum = 0
    for done in range(0, size, _PIECE_BYTES):
        checksum = zlib.crc32(file.read(min(size - done, _PIECE_BYTES)), checksum)
    return _File(name, start, size, checksum, b"")


def _size(header: bytes, extended: dict[bytes, bytes]) -> int | None:
    """None unless it is a sound header."""
    try:
        stated = int(_text(header[148:156]), 8)
        if len(header) < BLOCK or stated != sum(header) - sum(header[148:156]) + 256:
            return None
        if header[124] & 128:
            return int.from_bytes(header[125:136])
        return abs(int(extended.get(b"size") or int(_text(header[124:136]) or b"0", 8)))
    except ValueError:
        return None


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]

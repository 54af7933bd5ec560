"""A part: the immutable results of one task, holding whole groups or one piece of a huge one."""

import hashlib
import secrets
import time
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosal_dask.io.sources.base import Group, Skipped
from cosal_dask.store.files import Files, StorageError
from cosal_dask.store.zarr.metadata import DamagedError, Json
from cosal_dask.store.zarr.shards import ArrayEncoder, StoredGroup, as_text, write_group

Arrays = dict[str, NDArray[Any]]

PARTS = "parts"
DISTANCES = "distances"
SCENE_VECTORS = "scene_vectors"  # which the first release did not write
DENSE_LIMIT = 2048  # a larger group is stored in pieces, without its distance matrix
NO_DISTANCES = -1


class Label(NamedTuple):
    """Which piece of which state of a group. Only a huge group has more than one piece."""

    group: str
    fingerprint: int
    video: bool = False
    piece: int = 0
    pieces: int = 1


class Piece(NamedTuple):
    """Where a piece is stored. Parts and the log hold these as JSON arrays."""

    label: Label
    part: int
    part_rows: int
    start: int
    images: int
    distances: int  # where its matrix starts in the part's flat array
    hashes: str  # of its ids, by `id_hashes`
    skipped: list[tuple[str, str, bool]]  # id, cause, retry

    @classmethod
    def from_json(cls, values: Sequence[Any]) -> "Piece":
        return cls(Label(*values[0]), *values[1:])


def digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1


def fingerprint(group: Group, recipe: str) -> int:
    """Changes when a group's files or the way to compute it do, but not when its source moves."""
    items, recipe = group.items, recipe + "".join(repr(hint.meaning) for _, hint in group.hints)
    return digest("\0".join([recipe, *[i.id for i in items], *[i.version for i in items]]))


def id_hash(id: str) -> int:
    return zlib.crc32(id.encode(errors="surrogatepass"))


def id_hashes(ids: Iterable[str]) -> str:
    """Eight hexadecimal digits for each, which the driver passes on faster than numbers."""
    return np.array([id_hash(id) for id in ids], ">u4").tobytes().hex()


def part_folder(part: int) -> str:
    return f"{PARTS}/{part:016x}"


def list_parts(files: Files) -> set[int]:
    return {int(name, 16) for name in files.names(PARTS) if len(name) == 16 and name.isalnum()}


def open_part(files: Files, part: int) -> StoredGroup:
    return StoredGroup(files, part_folder(part))


def read_pieces(files: Files, parts: Iterable[int], recipe: str) -> list[Piece]:
    """What these parts hold, oldest first, leaving out unfinished ones and other recipes."""

    def read(part: int) -> Json:
        try:
            return open_part(files, part).attributes
        except DamagedError:
            return {}

    records = [record for record in files.each(read, parts) if record.get("recipe") == recipe]
    records.sort(key=itemgetter("written"))
    return [Piece.from_json(piece) for record in records for piece in record["pieces"]]


def _dimensions(name: str, values: NDArray[Any]) -> list[str]:
    if name == DISTANCES:
        return ["pair"]
    if name in ("maps", "masks"):
        return ["image", "y", "x"]
    return ["image", *(f"{name}_{axis}" for axis in range(1, values.ndim))]


class PartWriter:
    """Collects pieces, compressed, and writes them under a name that no other writer has."""

    def __init__(self, files: Files, recipe: str) -> None:
        self._files, self._recipe = files, recipe
        self._part = secrets.randbits(63)
        self._encoders: dict[str, ArrayEncoder] = {}
        self._pieces: list[Piece] = []
        self._ids: list[str] = []
        self.rows = 0

    def append(self, ids: Sequence[str], arrays: Mapping[str, NDArray[Any]]) -> None:
        """Add images to the piece in hand. `arrays` includes their own `sizes`."""
        self._extend("ids", as_text(ids))
        for name, values in arrays.items():
            self._extend(name, values)
        self._ids += ids
        self.rows += len(ids)

    def end_piece(
        self, label: Label, distances: NDArray[Any] | None, skipped: Iterable[Skipped] = ()
    ) -> None:
        offset = NO_DISTANCES
        if distances is not None:
            offset = self._extend(DISTANCES, distances.astype(np.float32, copy=False).ravel())
        count, hashes = len(self._ids), id_hashes(self._ids)
        causes = [(skip.id, skip.cause, skip.retry) for skip in skipped]
        start = self.rows - count
        self._pieces.append(Piece(label, self._part, 0, start, count, offset, hashes, causes))
        self._ids = []

    def write(self) -> list[Piece]:
        """Write the part. It is no part of the store until these pieces are published."""
        pieces = [piece._replace(part_rows=self.rows) for piece in self._pieces]
        record = {"recipe": self._recipe, "written": time.time(), "pieces": pieces}
        try:
            write_group(self._files, part_folder(self._part), self._encoders, record)
        except StorageError:
            with suppress(StorageError):
                self._files.remove(part_folder(self._part))
            raise
        return pieces

    def _extend(self, name: str, values: NDArray[Any]) -> int:
        if name not in self._encoders:
            self._encoders[name] = ArrayEncoder(values, _dimensions(name, values))
        offset = self._encoders[name].rows
        self._encoders[name].append(values)
        return offset

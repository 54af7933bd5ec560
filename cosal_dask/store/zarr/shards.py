"""Zarr v3 groups whose arrays are each one shard, chunked along the first axis only.

This one layout is encoded here, with Zarr's own codecs, because the `zarr` library spends longer
on each small chunk than a method spends on an image, and reads a lost chunk as zeros.
"""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numcodecs import VLenUTF8, Zstd
from numpy.typing import NDArray

from cosal_dask.store.files import Files
from cosal_dask.store.zarr.metadata import (
    METADATA,
    DamagedError,
    Json,
    describe_array,
    encode_group,
    read_metadata,
)

CHUNK_BYTES = 2**16
TEXT_CHUNK_ROWS = 1024
# The frame's checksum is what detects damage.
_ZSTD = Zstd(level=1, checksum=True)


def as_text(values: Sequence[str]) -> NDArray[np.object_]:
    return np.array(values, dtype=object)


class ArrayEncoder:
    """Compresses rows as they come. Text is an array of objects."""

    def __init__(self, like: NDArray[Any], dimensions: Sequence[str]) -> None:
        self._dimensions = list(dimensions)
        self._empty = np.empty((0, *like.shape[1:]), like.dtype.newbyteorder("<"))
        row_bytes = like.itemsize * math.prod(like.shape[1:])
        self._step = TEXT_CHUNK_ROWS if self._is_text else max(CHUNK_BYTES // row_bytes, 1)
        self._waiting: list[NDArray[Any]] = []
        self._chunks: list[bytes] = []
        self.rows = 0

    @property
    def _is_text(self) -> bool:
        return bool(self._empty.dtype == object)

    def append(self, values: NDArray[Any]) -> None:
        self._waiting.append(values)
        self.rows += len(values)
        if self.rows >= (len(self._chunks) + 1) * self._step:
            joined = self._join()
            whole = len(joined) - len(joined) % self._step
            for start in range(0, whole, self._step):
                self._compress(joined[start : start + self._step])
            self._waiting = [joined[whole:].copy()]

    def finish(self) -> tuple[Json, bytes]:
        """The array's metadata and its shard."""
        if not self._chunks:
            self._step = max(self.rows, 1)
        if len(last := self._join()):
            shape = (self._step - len(last), *last.shape[1:])
            padding = np.full(shape, "" if self._is_text else 0, last.dtype)
            self._compress(np.concatenate([last, padding]))
        lengths = np.array([len(chunk) for chunk in self._chunks], "<u8")
        index = np.stack([np.cumsum(lengths) - lengths, lengths], axis=1).astype("<u8")
        return self._metadata(), b"".join([*self._chunks, index.tobytes()])

    def _join(self) -> NDArray[Any]:
        joined = np.concatenate([self._empty, *self._waiting], dtype=self._empty.dtype)
        return np.ascontiguousarray(joined)

    def _compress(self, chunk: NDArray[Any]) -> None:
        self._chunks.append(_ZSTD.encode(VLenUTF8().encode(chunk) if self._is_text else chunk))

    def _metadata(self) -> Json:
        shape, rows = (self.rows, *self._empty.shape[1:]), max(len(self._chunks), 1) * self._step
        dtype = str if self._is_text else self._empty.dtype
        return describe_array(shape, dtype, self._dimensions, rows, _ZSTD.level, self._step)


def _shard_path(folder: str, metadata: Json) -> str:
    return f"{folder}/c" + ".0" * len(metadata["shape"])


def write_group(
    files: Files, folder: str, encoders: Mapping[str, ArrayEncoder], attributes: Json
) -> None:
    """Write the arrays, then the group's own metadata, which says that they are complete."""
    contents, members = {}, {}
    for name, encoder in encoders.items():
        members[name], shard = encoder.finish()
        contents[f"{folder}/{name}/{METADATA}"] = json.dumps(members[name]).encode()
        if shard:
            contents[_shard_path(f"{folder}/{name}", members[name])] = shard
    consolidated = {"kind": "inline", "must_understand": False, "metadata": members}
    record = encode_group(attributes, consolidated_metadata=consolidated)
    files.write(contents)
    files.write({f"{folder}/{METADATA}": record})


class StoredArray:
    """Reads rows of an array, and raises `DamagedError` rather than return anything else."""

    def __init__(self, files: Files, folder: str, metadata: Json) -> None:
        self._files, self._path = files, _shard_path(folder, metadata)
        self.shape: tuple[int, ...] = tuple(metadata["shape"])
        self.dimensions: list[str] = metadata["dimension_names"]
        self.dtype = np.dtype("O" if metadata["data_type"] == "string" else metadata["data_type"])
        self.step: int = metadata["codecs"][0]["configuration"]["chunk_shape"][0]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        start, stop, _ = rows.indices(len(self))
        if start >= stop:
            return np.empty((0, *self.shape[1:]), self.dtype)
        first = start // self.step
        values = self._read_chunks(first, (stop - 1) // self.step + 1)
        return values[start - first * self.step : stop - first * self.step]

    def take(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        """Any rows, in any order, with one request for each run of chunks that holds some."""
        if len(rows) and (rows[1:] - rows[:-1] == 1).all():
            return self[int(rows[0]) : int(rows[-1]) + 1].copy()
        taken = np.empty((len(rows), *self.shape[1:]), self.dtype)
        chunk_of = rows // self.step
        chunks = np.flatnonzero(np.bincount(chunk_of))
        for run in np.split(chunks, np.flatnonzero(np.diff(chunks) > 1) + 1) if len(rows) else ():
            first, last = int(run[0]), int(run[-1])
            inside = (chunk_of >= first) & (chunk_of <= last)
            taken[inside] = self._read_chunks(first, last + 1)[rows[inside] - first * self.step]
        return taken

    @cached_property
    def _bounds(self) -> list[int]:
        return self._bounds_in(self._read(-16 * -(-len(self) // self.step), None))

    def _bounds_in(self, index: bytes) -> list[int]:
        """Where each chunk starts in the shard, and where the last one ends."""
        if len(index) == 16 * -(-len(self) // self.step):
            starts, lengths = np.frombuffer(index, "<u8").reshape(-1, 2).T.tolist()
            bounds = [0, *accumulate(lengths)]
            if bounds[:-1] == starts and min(lengths) > 0 and max(lengths) < 2**31:
                return bounds
        raise DamagedError(self._files, self._path, "damaged")

    def _read_chunks(self, first: int, stop: int) -> NDArray[Any]:
        if len(self) <= self.step:  # then one request gets the chunk and the index
            content = memoryview(self._read(0, None))
            bounds = self._bounds_in(content[-16:].tobytes())
        else:
            bounds = self._bounds[first : stop + 1]
            content = memoryview(self._read(bounds[0], bounds[-1]))
        values = np.empty((stop - first, self.step, *self.shape[1:]), self.dtype)
        try:
            for chunk, start, end in zip(values, bounds, bounds[1:], strict=False):
                frame = content[start - bounds[0] : end - bounds[0]]
                if self.dtype == object:
                    chunk[:] = VLenUTF8().decode(_ZSTD.decode(frame))
                else:
                    _ZSTD.decode(frame, chunk)
        except (RuntimeError, ValueError, MemoryError, OverflowError):
            raise DamagedError(self._files, self._path, "damaged") from None
        return values.reshape(-1, *self.shape[1:])

    def _read(self, start: int, stop: int | None) -> bytes:
        try:
            return self._files.read(self._path, start, stop)
        except FileNotFoundError:
            raise DamagedError(self._files, self._path, "missing") from None


class StoredGroup:
    """A group that `write_group` wrote."""

    def __init__(self, files: Files, folder: str) -> None:
        self._files, self._folder = files, folder
        metadata = read_metadata(files, folder)
        try:
            self.attributes: Json = metadata["attributes"]
            self._members: Json = metadata["consolidated_metadata"]["metadata"]
            self.arrays = {
                name: StoredArray(files, f"{folder}/{name}", member)
                for name, member in self._members.items()
            }
        except (LookupError, TypeError):
            raise DamagedError(files, f"{folder}/{METADATA}", "damaged") from None

    def faults(self) -> Iterable[DamagedError]:
        """Read everything, and yield what is wrong with each array."""
        for name, array in self.arrays.items():
            folder = f"{self._folder}/{name}"
            try:
                if read_metadata(self._files, folder) != self._members[name]:
                    raise DamagedError(self._files, f"{folder}/{METADATA}", "damaged")
                for start in range(0, len(array), 512 * array.step):
                    array[start : start + 512 * array.step]
            except DamagedError as error:
                yield error

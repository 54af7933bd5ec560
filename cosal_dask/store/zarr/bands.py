"""Zarr v3 arrays too large for one writer: each chunk is a band of whole rows in its own file."""

import json
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import Zstd
from numpy.typing import DTypeLike, NDArray

from cosal_dask.io import filesystem
from cosal_dask.store.files import Files
from cosal_dask.store.zarr.metadata import METADATA, DamagedError, describe_array, read_metadata

# Distances hardly compress. The frame is there for its checksum.
_ZSTD = Zstd(level=-20, checksum=True)
_DIMENSIONS = ("image", "column")


class BandedArray:
    def __init__(self, files: Files, folder: str) -> None:
        self._files, self._folder = files, folder
        metadata = read_metadata(files, folder)
        try:
            self.shape: tuple[int, ...] = tuple(metadata["shape"])
            self.dtype = np.dtype(metadata["data_type"]).newbyteorder("<")
            self.band_rows: int = metadata["chunk_grid"]["configuration"]["chunk_shape"][0]
            self._checksum = metadata["attributes"].get("crc32")
        except (LookupError, TypeError):
            raise DamagedError(files, f"{folder}/{METADATA}", "damaged") from None

    @classmethod
    def create(
        cls, files: Files, folder: str, shape: tuple[int, int], dtype: DTypeLike, band_rows: int
    ) -> "BandedArray":
        """Other Zarr readers see a band that is missing as -1 or NaN, never as zeros."""
        missing, rows = np.nan if np.dtype(dtype).kind == "f" else -1, min(band_rows, shape[0])
        metadata = describe_array(shape, dtype, _DIMENSIONS, rows, _ZSTD.level, fill_value=missing)
        files.write({f"{folder}/{METADATA}": json.dumps(metadata).encode()})
        return cls(files, folder)

    @property
    def bands(self) -> range:
        return range(-(-self.shape[0] // self.band_rows))

    def rows_of(self, band: int) -> slice:
        return slice(band * self.band_rows, min((band + 1) * self.band_rows, self.shape[0]))

    def write(self, band: int, values: NDArray[Any]) -> None:
        if padding := self.band_rows - len(values):
            values = np.pad(values, ((0, padding), (0, 0)))
        content = _ZSTD.encode(np.ascontiguousarray(values, self.dtype))
        self._files.write({self._path(band): content})

    def read(self, band: int) -> NDArray[Any]:
        values, rows = np.empty((self.band_rows, self.shape[1]), self.dtype), self.rows_of(band)
        try:
            _ZSTD.decode(self._content(band), values)
        except (RuntimeError, ValueError, MemoryError, OverflowError):
            raise DamagedError(self._files, self._path(band), "damaged") from None
        return values[: rows.stop - rows.start]

    def verify(self) -> None:
        for band in self.bands:
            self.read(band)

    def mapped(self, verify: bool = False) -> NDArray[Any]:
        """What `write_mappable` wrote. From object storage, it is a temporary copy's map."""
        try:
            if self._files.system is filesystem.LOCAL:
                path = Path(self._files.location, self._path(0))
                values = np.memmap(path, self.dtype, "r", shape=self.shape)
            else:
                with tempfile.TemporaryFile() as copy:
                    copy.write(self._content(0))
                    copy.flush()
                    values = np.memmap(copy, self.dtype, "r", shape=self.shape)
        except FileNotFoundError:
            raise DamagedError(self._files, self._path(0), "missing") from None
        except ValueError:
            raise DamagedError(self._files, self._path(0), "damaged") from None
        if verify and zlib.crc32(values.data) != self._checksum:
            raise DamagedError(self._files, self._path(0), "damaged")
        return np.asarray(values)

    def _path(self, band: int) -> str:
        return f"{self._folder}/c.{band}.0"

    def _content(self, band: int) -> bytes:
        try:
            return self._files.read(self._path(band))
        except FileNotFoundError:
            raise DamagedError(self._files, self._path(band), "missing") from None


def write_mappable(files: Files, folder: str, values: NDArray[Any]) -> None:
    """One uncompressed band, so that processes share its pages and read only the rows they need."""
    content = values.tobytes()
    files.write({f"{folder}/c.0.0": content})
    checksum = {"crc32": zlib.crc32(content)}
    metadata = describe_array(
        values.shape, values.dtype, _DIMENSIONS, len(values), None, attributes=checksum
    )
    files.write({f"{folder}/{METADATA}": json.dumps(metadata).encode()})

"""The full matrix of distances, in the order of the store's ids."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cosal_dask.distances.vectors import Distances
from cosal_dask.errors import CosalError, UsageError
from cosal_dask.store.derived.folder import DENSE, DerivedFolder, results_version
from cosal_dask.store.derived.segments import pieces_beyond, read_pieces, write_columns
from cosal_dask.store.files import Files
from cosal_dask.store.index import Index
from cosal_dask.store.parts import Arrays
from cosal_dask.store.zarr.bands import BandedArray, write_mappable
from cosal_dask.store.zarr.metadata import Json

MOST_IMAGES = 2**16  # 16 GiB
BLOCK_ROWS = 512  # what one task computes
_BAND_BYTES = 2**23


def check_size(files: Files, index: Index) -> None:
    images = index.images
    if images > MOST_IMAGES:  # some may be one image, in several groups
        images = len(np.unique(index.id_hashes()[0])) if images < 16 * MOST_IMAGES else images
    if images > MOST_IMAGES:
        raise CosalError(
            f"the dense matrix of {files.name} would take {4 * images**2 / 2**30:,.0f} GiB "
            f"({images:,} images); the limit is {4 * MOST_IMAGES**2 >> 30} GiB "
            f"({MOST_IMAGES:,} images). Use the top-k neighbours, or `group_distances`"
        )


@dataclass(frozen=True)
class DenseDraft:
    """A matrix being written, with the descriptors that its writers read."""

    folder: str
    names: Sequence[str]

    def create(self, files: Files, index: Index) -> int:
        """Returns the number of images."""
        found = read_pieces(files, pieces_beyond(index, []), ["ids", *self.names])
        ids, first = np.unique(found["ids"], return_index=True)
        write_columns(files, f"{self.folder}/labels", ids=ids)
        for name in self.names:
            write_mappable(files, f"{self.folder}/{name}", found[name][first])
        band_rows = BLOCK_ROWS
        while 4 * band_rows * len(ids) > _BAND_BYTES:
            band_rows //= 2
        shape = len(ids), len(ids)
        BandedArray.create(files, f"{self.folder}/distances", shape, np.float32, band_rows)
        return len(ids)

    def descriptors(self, files: Files) -> Arrays:
        return {name: BandedArray(files, f"{self.folder}/{name}").mapped() for name in self.names}

    def write(self, files: Files, first_row: int, block: Distances) -> None:
        matrix = BandedArray(files, f"{self.folder}/distances")
        for start in range(0, len(block), matrix.band_rows):
            band = (first_row + start) // matrix.band_rows
            matrix.write(band, block[start : start + matrix.band_rows])

    def finish(self, files: Files) -> Json:
        """The record's part that names its files."""
        for name in self.names:
            files.remove(f"{self.folder}/{name}")
        paths = {"ids": f"{self.folder}/labels", "distances": f"{self.folder}/distances"}
        return {"folders": [self.folder], **paths}


def read_dense(files: Files, index: Index, rows: slice = slice(None)) -> Distances:
    record = DerivedFolder(files, DENSE).record()
    if record.get("version") != results_version(index):
        state = "is of other results than these" if record else "has not been computed"
        raise CosalError(f"the dense matrix of {files.name} {state}: run `cosal distances --dense`")
    if not isinstance(rows, slice):
        raise UsageError(f"rows must be a slice, not {rows!r}")
    matrix = BandedArray(files, record["distances"])
    bands, places = np.divmod(np.arange(matrix.shape[0])[rows], matrix.band_rows)
    found = np.empty((len(bands), matrix.shape[1]), np.float32)
    for band in np.unique(bands).tolist():
        found[bands == band] = matrix.read(band)[places[bands == band]]
    return found

"""A store's vectors, copied out of its parts into long segments, and which of them still count.

Segments are only ever added, so a row keeps its number. A row is live while the index holds the
piece that it came from; of an image in several groups, only the first group's row is.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosal_dask.distances.descriptors import VECTORS, By, vectors_name
from cosal_dask.distances.vectors import Vectors
from cosal_dask.store.blocks import gather, row_numbers
from cosal_dask.store.files import Files
from cosal_dask.store.index import Index
from cosal_dask.store.parts import Arrays, digest, open_part
from cosal_dask.store.zarr.bands import BandedArray, write_mappable
from cosal_dask.store.zarr.shards import ArrayEncoder, StoredArray, StoredGroup, write_group

SEGMENT_ROWS = 2**17

Pieces = NDArray[Any]  # rows of the index
Numbers = NDArray[np.int64]


def hashes_of(ids: Iterable[str]) -> Numbers:
    return np.fromiter(map(digest, ids), np.int64)


def joined(arrays: Iterable[Numbers]) -> Numbers:
    return np.concatenate([np.empty(0, np.int64), *arrays])


@dataclass(frozen=True)
class Segment:
    ids: NDArray[np.object_] | StoredArray
    hashes: Numbers
    contents: Numbers  # of each row's piece, as the index has it
    source: Vectors | BandedArray

    @classmethod
    def of(cls, files: Files, pieces: Pieces, by: By) -> "Segment":
        found = read_pieces(files, pieces, ["ids", name := vectors_name(by)])
        contents = np.repeat(pieces["content"], pieces["images"])
        return cls(found["ids"], hashes_of(found["ids"]), contents, found[name])

    @classmethod
    def load(cls, files: Files, folder: str) -> "Segment":
        labels = StoredGroup(files, folder).arrays
        vectors = BandedArray(files, f"{folder}-{VECTORS}")
        return cls(labels["ids"], labels["hashes"][:], labels["contents"][:], vectors)

    def vectors(self, verify: bool = False) -> Vectors:
        return self.source.mapped(verify) if isinstance(self.source, BandedArray) else self.source

    def save(self, files: Files, folder: str) -> None:
        write_mappable(files, f"{folder}-{VECTORS}", self.vectors())
        write_columns(files, folder, ids=self.ids[:], hashes=self.hashes, contents=self.contents)


def write_columns(files: Files, folder: str, **columns: NDArray[Any]) -> None:
    encoders = {name: ArrayEncoder(values, ["image"]) for name, values in columns.items()}
    for name, values in columns.items():
        encoders[name].append(values)
    write_group(files, folder, encoders, {})


def read_pieces(files: Files, pieces: Pieces, names: Sequence[str]) -> Arrays:
    parts = np.repeat(pieces["part"], pieces["images"])
    rows = row_numbers(pieces["start"], pieces["images"])
    return gather(partial(open_part, files), parts, rows, names)


def pieces_beyond(index: Index, segments: Sequence[Segment]) -> Pieces:
    """The pieces whose images no segment holds."""
    held = joined(np.unique(segment.contents) for segment in segments)
    pieces = index.rows[np.sort(np.unique(index.rows["content"], return_index=True)[1])]
    return np.asarray(pieces[(pieces["images"] > 0) & ~np.isin(pieces["content"], held)])


def in_segments(pieces: Pieces) -> list[Pieces]:
    if not len(pieces):
        return []
    numbers = (np.cumsum(pieces["images"]) - 1) // SEGMENT_ROWS
    return np.split(pieces, np.flatnonzero(np.diff(numbers)) + 1)


def live_rows(index: Index, segments: Sequence[Segment]) -> tuple[Numbers, Numbers]:
    """The sorted hashes of the store's ids, and the row that stands for each."""
    current, first_piece = np.unique(index.rows["content"], return_index=True)
    contents = joined(segment.contents for segment in segments)
    rows = np.flatnonzero(np.isin(contents, current))
    hashes = joined(segment.hashes for segment in segments)[rows]
    order = np.argsort(hashes)
    hashes, rows = hashes[order], rows[order]
    repeats = np.flatnonzero(hashes[1:] == hashes[:-1])
    shared = np.union1d(repeats, repeats + 1)
    groups = first_piece[np.searchsorted(current, contents[rows[shared]])]
    rows[shared] = rows[shared][np.lexsort((groups, hashes[shared]))]
    return np.delete(hashes, repeats + 1), np.delete(rows, repeats + 1)

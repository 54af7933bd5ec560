"""Every image's vector, by id and by likeness, for the results that one index names.

It uses what `cosal distances` saved as far as that still holds, and reads the rest from the parts.
So no answer is stale, whenever that command last ran.
"""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from cosal_dask.distances import nearest
from cosal_dask.distances.context import POOL, context_distances
from cosal_dask.distances.descriptors import By, vectors_name
from cosal_dask.distances.nearest import EMPTY, NONE, Keys, Rows, VectorTable, distances_in, rows_in
from cosal_dask.distances.vectors import Vectors
from cosal_dask.errors import CosalError, UsageError
from cosal_dask.kernels import load_backend
from cosal_dask.store.blocks import NotInStoreError
from cosal_dask.store.derived.folder import results_version
from cosal_dask.store.derived.lists import SavedLists
from cosal_dask.store.derived.segments import (
    Segment,
    hashes_of,
    in_segments,
    live_rows,
    pieces_beyond,
)
from cosal_dask.store.files import Files
from cosal_dask.store.index import Index
from cosal_dask.store.zarr.metadata import DamagedError
from cosal_dask.store.zarr.shards import TEXT_CHUNK_ROWS

T = TypeVar("T")

MOST_UNSAVED = 500_000  # images that are read into memory from their parts: 0.4 GB
MOST_SCANNED = 500_000  # past this, a query takes its shortlist from the saved index
_NAMED = 20


class VectorRows:
    """The catalogue, by row number."""

    def __init__(self, saved: SavedLists, index: Index, by: By) -> None:
        files = saved.files
        self.saved = saved = saved if saved.by == by else SavedLists(files, {})
        self.is_current = saved.record.get("version") == results_version(index)
        segments = saved.segments
        if not any(np.isin(s.contents, index.rows["content"]).any() for s in segments):
            segments = []  # they may be another method's, of another length
        pieces = index.rows[:0] if self.is_current else pieces_beyond(index, segments)
        if (unsaved := int(pieces["images"].sum())) > MOST_UNSAVED:
            raise CosalError(
                f"{files.name} has {unsaved:,} images that `cosal distances --by {by}` has not "
                f"seen, and at most {MOST_UNSAVED:,} are searched without it: run it first"
            )
        self._saved_rows = sum(len(segment.hashes) for segment in segments)
        self._segments = segments + [Segment.of(files, some, by) for some in in_segments(pieces)]
        self._starts = np.cumsum([0, *(len(segment.hashes) for segment in self._segments)])
        self._hashes, self._rows = live_rows(index, self._segments)
        self._id_chunk = lru_cache(2048)(self._read_id_chunk)
        self._band = lru_cache(64)(saved.read_band)

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def table(self) -> VectorTable:
        return VectorTable(self.saved.files.each(Segment.vectors, self._segments))

    def rows_of(self, ids: Sequence[str]) -> Rows:
        """NONE for an unknown id."""
        if not len(self):
            return np.full(len(ids), NONE)
        hashes = hashes_of(ids)
        places = np.searchsorted(self._hashes, hashes).clip(max=len(self) - 1)
        return np.where(self._hashes[places] == hashes, self._rows[places], NONE)

    def vectors_of(self, ids: Sequence[str]) -> Vectors:
        rows = self.rows_of(ids)
        if lacking := [repr(ids[i]) for i in np.flatnonzero(rows == NONE).tolist()]:
            more = f" and {len(lacking) - _NAMED:,} more" if len(lacking) > _NAMED else ""
            names = ", ".join(lacking[:_NAMED])
            raise NotInStoreError(f"{self.saved.files.name} has no image {names}{more}")
        return self.table.take(rows)

    def ids_of(self, rows: Rows) -> list[str]:
        segments = np.searchsorted(self._starts, rows, "right") - 1
        chunks, places = np.divmod(rows - self._starts[segments], TEXT_CHUNK_ROWS)
        found = zip(segments.tolist(), chunks.tolist(), places.tolist(), strict=True)
        return [self._id_chunk(segment, chunk)[place] for segment, chunk, place in found]

    def listed(self, row: int, count: int) -> Keys | None:
        """A row's saved neighbours, if they are current and at least `count` or all there are."""
        if not self.is_current or self.saved.record["top_k"] < min(count, len(self) - 1):
            return None
        band, place = divmod(row, self.saved.rows.band_rows)
        keys = self._band(band)[place, :count]
        return np.asarray(keys[keys != EMPTY])

    def lists_of(self, rows: Rows, count: int) -> Keys:
        """The nearest `count` of each of many sorted rows, among which it may be itself."""
        if not self.is_current:
            problem = self.table, self._live, self.table.take(rows), count + 1
            return nearest.exact_nearest(load_backend("cpu"), *problem)
        bands, places = np.divmod(rows, self.saved.rows.band_rows)
        each = (
            self._band(band)[places[bands == band], :count] for band in np.unique(bands).tolist()
        )
        return np.concatenate(list(each))

    def nearest(self, query: Vectors, count: int) -> Keys:
        """The nearest live rows to the one vector in `query`."""
        rows = self._live_rows
        if self._saved_rows > MOST_SCANNED and self.saved.record["index"]:
            shortlist = self.saved.shortlister.shortlist(self._live, query, count)[0]
            if len(shortlist := shortlist[shortlist != NONE]) >= count:
                rows = np.concatenate([shortlist, rows[rows.searchsorted(self._saved_rows) :]])
        if not len(rows):
            return np.empty(0, np.int64)
        keys = self.table.scored(query, rows[None])
        return np.asarray(nearest.smallest(keys, min(count, len(rows)))[0])

    @cached_property
    def _live(self) -> NDArray[np.bool_]:
        live = np.zeros(self._starts[-1], bool)
        live[self._rows] = True
        return live

    @cached_property
    def _live_rows(self) -> Rows:
        return np.flatnonzero(self._live)

    def _read_id_chunk(self, segment: int, chunk: int) -> NDArray[Any]:
        return self._segments[segment].ids[chunk * TEXT_CHUNK_ROWS : (chunk + 1) * TEXT_CHUNK_ROWS]


class Catalogue:
    def __init__(self, files: Files, index: Index) -> None:
        self.files, self.index = files, index
        self._opened: dict[By | None, VectorRows] = {}
        self._opening = threading.Lock()  # a web server's threads all ask at once

    def read(self, reading: Callable[[VectorRows], T], by: By | None = "object") -> T:
        """`reading(vector_rows)`, begun anew if `cosal distances` replaces the files under it.

        Without `by`, the vectors are those that it last went by.
        """
        while True:
            saved = None
            try:
                with self._opening:
                    if by not in self._opened:
                        saved = SavedLists.published(self.files)
                        vectors_name(own := by or saved.by)
                        if own not in self._opened:
                            self._opened[own] = VectorRows(saved, self.index, own)
                        self._opened[by] = self._opened[own]
                    vector_rows = self._opened[by]
                saved = vector_rows.saved
                return reading(vector_rows)
            except DamagedError:
                with self._opening:
                    self._opened.clear()
                # Without saved lists, it is the parts that are damaged.
                if not (saved and saved.record) or (
                    SavedLists.published(self.files).record == saved.record
                ):
                    raise

    def is_saved(self) -> bool:
        """Whether `cosal distances` has run since the results last changed."""
        return SavedLists.published(self.files).record.get("version") == results_version(self.index)

    def neighbours(self, id: str, k: int, context: bool, by: By | None) -> list[tuple[str, float]]:
        """With `context`, the nearest POOL (or `k`, if more) are ordered by `context_distances`."""
        if k < 0:
            raise UsageError(f"k must not be negative, and is {k}")
        count = max(k, POOL) if context else k

        def find(vector_rows: VectorRows) -> list[tuple[str, float]]:
            own = vector_rows.rows_of([id])
            if own[0] == NONE:
                raise NotInStoreError(f"{self.files.name} has no image {id!r}")
            keys = vector_rows.listed(int(own[0]), count)
            if keys is None:
                keys = vector_rows.nearest(vector_rows.table.take(own), count + 1)
                keys = keys[rows_in(keys) != own]
            rows, distances = rows_in(keys[:count]), distances_in(keys[:count])
            if context:
                distances = context_distances(
                    vector_rows.table.take(own), vector_rows.table.take(rows)
                )
            order = np.argsort(distances, kind="stable")[:k]
            return list(
                zip(vector_rows.ids_of(rows[order]), distances[order].tolist(), strict=True)
            )

        return self.read(find, by)

"""Exact nearest neighbours.

A list of neighbours is a sorted row of 64-bit keys, padded with EMPTY. A key holds a distance's
bits above a row's number: floats that are not negative sort as their bits do.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosal_dask.distances.vectors import SCALE, Distances, Vectors, as_columns, as_rows
from cosal_dask.kernels import Array, Backend, load_backend

Rows = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Keys = NDArray[np.int64]
Offers = tuple[Rows, Keys]  # keys, and whose list each belongs in

NONE = -1
EMPTY = np.int64(0x7F800000FFFFFFFF)  # NONE, at an infinite distance
FIRST_TILE = 2048
TILE_ROWS = {"cpu": 2048, "cuda": 65536}


def as_keys(rows: Rows, distances: Distances) -> Keys:
    """An infinite distance gives EMPTY."""
    keys = np.abs(distances).view(np.int32).astype(np.int64) << 32 | rows.astype(np.uint32)
    keys[np.isinf(distances)] = EMPTY
    return np.asarray(keys)


def rows_in(keys: Keys) -> NDArray[np.int32]:
    return keys.astype(np.int32)


def distances_in(keys: Keys) -> Distances:
    return (keys >> 32).astype(np.int32).view(np.float32)


def smallest(keys: Keys, count: int) -> Keys:
    """The first `count` of each list, in order."""
    if keys.shape[1] > count:
        keys = np.partition(keys, count - 1, axis=1)[:, :count]
    padding = ((0, 0), (0, count - keys.shape[1]))
    return np.sort(np.pad(keys, padding, constant_values=EMPTY), axis=1)


def without(lists: Keys, unwanted: Flags) -> Keys:
    return np.sort(np.where(unwanted, EMPTY, lists), axis=1)


def with_offers(lists: Keys, offers: Offers) -> Keys:
    heaps = lists[:, ::-1].copy()  # in falling order, a list is a max-heap
    _offer(heaps, *offers)
    return np.sort(heaps, axis=1)


def _offer(heaps: Keys, targets: Rows, keys: Keys) -> None:
    load_backend("cpu").launch("_offer", targets.astype(np.int64, copy=False), keys, heaps)


class VectorTable:
    """Consecutive segments of vectors, which may be memory-mapped, addressed as one array."""

    def __init__(self, segments: Sequence[Vectors]) -> None:
        self.segments = list(segments)
        self.starts = np.cumsum([0, *map(len, segments)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def take(self, rows: Rows) -> Vectors:
        taken = np.empty((len(rows), self.segments[0].shape[1]), np.int8)
        segment_of = np.searchsorted(self.starts, rows, "right") - 1
        for number in np.unique(segment_of):
            inside = segment_of == number
            taken[inside] = self.segments[number][rows[inside] - self.starts[number]]
        return taken

    def tiles(self, most: int) -> Iterator[tuple[int, Vectors]]:
        """Slices, each with the number of its first row. They double in length up to `most`."""
        length = FIRST_TILE
        for segment, start in zip(self.segments, self.starts.tolist(), strict=False):
            offset = 0
            while offset < len(segment):
                yield start + offset, segment[offset : offset + length]
                offset, length = offset + length, min(2 * length, most)

    def scored(self, queries: Vectors, rows: Rows) -> Keys:
        """The keys, in no order, of each query's own `rows`, among which may be NONE."""
        rows, queries = np.sort(rows.astype(np.int32), axis=1), np.array(queries)
        found = np.full(rows.shape, np.inf, np.float32)
        for segment, start in zip(self.segments, self.starts.tolist(), strict=False):
            load_backend("cpu").launch("_listed_distances", queries, rows, segment, start, found)
        return as_keys(rows, found * np.float32(SCALE))


def distance_tiles(
    backend: Backend, table: VectorTable, queries: Vectors
) -> Iterator[tuple[slice, Array]]:
    """Distances to all of `table`, on the device, some columns at a time."""
    xp = backend.xp
    rows = as_rows(xp, backend.to_device(queries))
    fitting = max(backend.batch_bytes // (8 * len(queries)), FIRST_TILE)
    for start, tile in table.tiles(min(TILE_ROWS[backend.device], fitting)):
        yield slice(start, start + len(tile)), rows @ as_columns(xp, backend.to_device(tile)).T


def _below(backend: Backend, tile: Array, bounds: Array) -> tuple[Rows, Rows, Distances]:
    """The row, column and value of each entry under its bound. Only these leave the device."""
    places = backend.xp.flatnonzero(tile < bounds)
    rows, columns = np.divmod(backend.to_host(places), tile.shape[1])
    return rows, columns, backend.to_host(tile.reshape(-1)[places])


def exact_nearest(
    backend: Backend, table: VectorTable, live: Flags, queries: Vectors, count: int
) -> Keys:
    """Each query's nearest `count` among the live rows, ties by row."""
    xp, heaps = backend.xp, np.full((len(queries), count), EMPTY)
    for span, tile in distance_tiles(backend, table, queries):
        if len(dead := np.flatnonzero(~live[span])):
            tile[:, backend.to_device(dead)] = np.inf
        bounds = backend.to_device(distances_in(heaps[:, :1]))
        if heaps[0, 0] == EMPTY and tile.shape[1] > count:
            bounds = xp.partition(tile, count - 1, axis=1)[:, count - 1 : count] + SCALE
        targets, columns, distances = _below(backend, tile, bounds)
        _offer(heaps, targets, as_keys(columns + span.start, distances))
    return np.sort(heaps, axis=1)


def exact_offers(backend: Backend, table: VectorTable, rows: Rows, reach: Distances) -> Offers:
    """Every place that `rows` earn in others' lists, whose last entries are `reach` away."""
    targets, keys = [], []
    for span, tile in distance_tiles(backend, table, table.take(rows)):
        offering, columns, distances = _below(backend, tile, backend.to_device(reach[span]))
        targets.append((columns + span.start).astype(np.int32))
        keys.append(as_keys(rows[offering], distances))
    return np.concatenate(targets), np.concatenate(keys)


def listed_offers(found: Keys, rows: Rows, reach: Distances) -> Offers:
    """The places that `rows` earn in the lists of those `found` near each."""
    targets, distances = rows_in(found), distances_in(found)
    earned = distances < reach[targets]
    return targets[earned], as_keys(rows[np.nonzero(earned)[0]], distances[earned])

"""The index: which rows of which part hold each group now, and which group holds each id."""

import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosal_dask.io.sources.base import Skipped
from cosal_dask.store.files import Files
from cosal_dask.store.parts import Piece, id_hash
from cosal_dask.store.zarr.shards import (
    CHUNK_BYTES,
    ArrayEncoder,
    StoredArray,
    StoredGroup,
    as_text,
    write_group,
)

INDEXES = "index"
COLUMNS = ("fingerprint", "content", "video", "part", "part_rows", "start", "images", "distances")
ROW = np.dtype([(name, bool if name == "video" else np.int64) for name in COLUMNS])
_BUCKET = CHUNK_BYTES // 4
_KEPT_BUCKETS = 128  # which is 16 MB, and two million images


@dataclass
class Change:
    """Groups published whole, groups dropped, and failed attempts that left a group as it was."""

    pieces: list[Piece] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    failed: dict[str, list[tuple[str, str, bool]]] = field(default_factory=dict)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Change":
        pieces = [Piece.from_json(piece) for piece in values["pieces"]]
        return cls(pieces, values["dropped"], values["failed"])


class Assembler:
    """Holds back the pieces of a huge group until all are there."""

    def __init__(self) -> None:
        self._waiting: dict[tuple[str, int], dict[int, Piece]] = {}

    def whole_groups(self, pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
        for piece in pieces:
            label = piece.label
            if label.pieces == 1:
                yield [piece]
                continue
            arrived = self._waiting.setdefault((label.group, label.fingerprint), {})
            arrived[label.piece] = piece
            if len(arrived) == label.pieces:
                del self._waiting[label.group, label.fingerprint]
                yield [arrived[number] for number in range(label.pieces)]


@dataclass(frozen=True)
class _Lookup:
    """Sorted hashes of ids, each beside the row of the index that it had when it was added."""

    hashes: NDArray[np.uint32] | StoredArray
    rows: NDArray[np.uint32] | StoredArray
    fences: list[int]  # the first hash of each bucket, so that one bucket is read

    @classmethod
    def of(cls, hashes: NDArray[Any], rows: NDArray[Any]) -> "_Lookup":
        pairs = hashes.astype(np.uint64) << np.uint64(32)
        pairs |= rows.astype(np.uint32)
        pairs.sort()
        rows, hashes = pairs.astype(np.uint32), (pairs >> np.uint64(32)).astype(np.uint32)
        return cls(hashes, rows, hashes[::_BUCKET].tolist())

    def find(self, value: int) -> NDArray[np.uint32]:
        first = max(bisect_left(self.fences, value) - 1, 0)
        hashes, rows = self._buckets(first, bisect_right(self.fences, value))
        left, right = (int(hashes.searchsorted(np.uint32(value), s)) for s in ("left", "right"))
        return rows[left:right]

    @cached_property
    def _buckets(self) -> Callable[[int, int], list[NDArray[np.uint32]]]:
        both = self.hashes, self.rows
        return lru_cache(_KEPT_BUCKETS)(
            lambda first, stop: [each[first * _BUCKET : stop * _BUCKET] for each in both]
        )


@dataclass(frozen=True)
class Index:
    """One row for each piece, sorted by group. Never changed, so threads may share it."""

    groups: list[str] = field(default_factory=list)
    rows: NDArray[Any] = field(default_factory=lambda: np.empty(0, ROW))
    skipped: dict[str, list[Skipped]] = field(default_factory=dict)
    # Each lookup comes with the present number of each of its rows, or -1.
    lookups: tuple[tuple[_Lookup, NDArray[np.int64]], ...] = ()

    @property
    def images(self) -> int:
        return int(self.rows["images"].sum())

    def span(self, group: str) -> slice:
        return slice(bisect_left(self.groups, group), bisect_right(self.groups, group))

    def candidates(self, id: str) -> list[int]:
        """The rows that may hold an id. Hashes collide: the part's own ids decide."""
        found = (now[lookup.find(id_hash(id))].tolist() for lookup, now in self.lookups)
        return sorted(set(chain.from_iterable(found)) - {-1})

    def parts(self) -> set[int]:
        return set(np.unique(self.rows["part"]).tolist())

    def changed(self, changes: Sequence[Change]) -> "Index":
        if not changes:
            return self
        latest, skipped = _net_effect(changes, self.skipped)
        pieces = list(chain.from_iterable(latest.values()))
        kept = [row for row, group in enumerate(self.groups) if group not in latest]
        groups = [self.groups[row] for row in kept] + [piece.label.group for piece in pieces]
        order = np.array(sorted(range(len(groups)), key=groups.__getitem__), np.int64)
        place = np.argsort(order)
        # One more than there are rows, so that -1 stays -1.
        moved = np.full(len(self.groups) + 1, -1)
        moved[kept] = place[: len(kept)]
        added = np.array([_row(piece) for piece in pieces], ROW)
        hashes = np.frombuffer(bytes.fromhex("".join([piece.hashes for piece in pieces])), ">u4")
        lookup = _Lookup.of(hashes, np.repeat(np.arange(len(pieces)), added["images"]))
        return Index(
            as_text(groups)[order].tolist(),
            np.concatenate([self.rows[kept], added])[order],
            skipped,
            (*((old, moved[now]) for old, now in self.lookups), (lookup, place[len(kept) :])),
        )

    def id_hashes(self) -> tuple[NDArray[np.uint32], NDArray[np.int32]]:
        """The hash of every id, and its row."""
        hashes, rows = [np.empty(0, np.uint32)], [np.empty(0, np.int32)]
        for lookup, now in self.lookups:
            present = now.astype(np.int32)[lookup.rows[:]]
            hashes.append(lookup.hashes[:][present >= 0])
            rows.append(present[present >= 0])
        return np.concatenate(hashes), np.concatenate(rows)

    def save(self, files: Files, folder: str) -> None:
        lookup = _Lookup.of(*self.id_hashes())
        skips = [(group, skip) for group, listed in sorted(self.skipped.items()) for skip in listed]
        tables: dict[str, dict[str, NDArray[Any]]] = {
            "piece": {"group": as_text(self.groups), **{name: self.rows[name] for name in COLUMNS}},
            "image": {"id_hash": lookup.hashes[:], "id_row": lookup.rows[:]},
            "skip": {
                "skipped_group": as_text([group for group, _ in skips]),
                "skipped_id": as_text([skip.id for _, skip in skips]),
                "skipped_cause": as_text([skip.cause for _, skip in skips]),
                "skipped_retry": np.array([skip.retry for _, skip in skips], bool),
            },
        }
        encoders = {}
        for dimension, columns in tables.items():
            for name, values in columns.items():
                encoders[name] = ArrayEncoder(values, [dimension])
                encoders[name].append(values)
        write_group(files, folder, encoders, {"fences": lookup.fences})

    @classmethod
    def load(cls, files: Files, folder: str) -> "Index":
        stored = StoredGroup(files, folder)
        arrays = stored.arrays
        names = [name for name, array in arrays.items() if array.dimensions != ["image"]]
        columns = dict(zip(names, files.each(lambda name: arrays[name][:], names), strict=True))
        rows = np.empty(len(columns["group"]), ROW)
        for name in COLUMNS:
            rows[name] = columns[name]
        skipped: dict[str, list[Skipped]] = {}
        fields = (columns[f"skipped_{name}"].tolist() for name in ("group", "id", "cause", "retry"))
        for group, *skip in zip(*fields, strict=True):
            skipped.setdefault(group, []).append(Skipped(*skip))
        lookup = _Lookup(arrays["id_hash"], arrays["id_row"], stored.attributes["fences"])
        return cls(columns["group"].tolist(), rows, skipped, ((lookup, np.arange(len(rows))),))


def _row(piece: Piece) -> tuple[int, ...]:
    label = piece.label
    # The same files give other contents once one of them becomes readable.
    content = label.fingerprint ^ zlib.crc32(piece.hashes.encode())
    place = (piece.part, piece.part_rows, piece.start, piece.images, piece.distances)
    return (label.fingerprint, content, label.video, *place)


def _net_effect(
    changes: Iterable[Change], skipped: Mapping[str, list[Skipped]]
) -> tuple[dict[str, list[Piece]], dict[str, list[Skipped]]]:
    """The last pieces of each group that was touched, and all that is skipped afterwards."""
    latest: dict[str, list[Piece]] = {}
    skipped = dict(skipped)
    for change in changes:
        for group in change.dropped:
            latest[group] = []
            skipped.pop(group, None)
        for piece in change.pieces:
            group = piece.label.group
            if piece.label.piece == 0:
                latest[group] = []
                skipped.pop(group, None)
            latest[group].append(piece)
            if piece.skipped:
                # Every piece reports a file that it could not read from the group's sample.
                causes = [*skipped.get(group, ()), *(Skipped(*skip) for skip in piece.skipped)]
                skipped[group] = list(dict.fromkeys(causes))
        for group, skips in change.failed.items():
            skipped[group] = list(dict.fromkeys(Skipped(*skip) for skip in skips))
    return latest, skipped

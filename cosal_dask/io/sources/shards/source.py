"""Many shards as one source. Each is indexed once, and its images are then read by ranges."""

import hashlib
import pkgutil
import posixpath
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cosal_dask.errors import CosalError, UndecodableError
from cosal_dask.host.threads import thread_each
from cosal_dask.io import filesystem, urls
from cosal_dask.io.sources.arrow import Finder, rows_of, whole_groups
from cosal_dask.io.sources.base import Found, Group, Item, ListingError, Share, Source
from cosal_dask.io.sources.columns import Columns
from cosal_dask.io.sources.shards.member import Entry, Member, ShardError

FORMATS = {".tar": "tar", ".zip": "zip", ".parquet": "parquet", ".pq": "parquet"}
_TYPES = {str: pa.large_string(), int: pa.int64()}
_SCHEMA = pa.schema([(name, _TYPES[kind]) for name, kind in Entry.__annotations__.items()])
_PACKED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
_MOST_NAMED = 20
_KEPT_AT_ONCE = 1024


@dataclass(frozen=True)
class Shard:
    name: str  # within the source
    location: str
    version: str
    columns: Columns
    grouped: bool

    @property
    def key(self) -> str:
        """Under which its index is kept."""
        text = repr([self.name, sorted(self.columns.items())])
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def is_current(self, index: Any) -> bool:
        known = index.schema.metadata
        # An index that was made without a need for groups has not been checked for them.
        return known[b"version"] == self.version.encode() and (
            known[b"grouped"] or not self.grouped
        )

    def index(self, before: bytes) -> bytes:
        """If it is cut short, the members that the index `before` knew still count as its own."""
        ending = posixpath.splitext(urls.redact(self.location))[1].lower()
        read = pkgutil.resolve_name(f"{__package__}.{FORMATS[ending]}:index")
        entries: list[Entry] = []
        fault, version = "", self.version
        try:
            with filesystem.of(self.location).open(self.location) as file:
                entries.extend(read(file, self.columns, self.grouped))
        except (ShardError, UndecodableError) as error:
            fault = str(error)
        except CosalError as error:
            raise CosalError(f"{urls.redact(self.location)}: {error}") from None
        except Exception as error:  # each storage library has its own kinds; it may yet be read
            fault, version = urls.describe_error(error), ""
        if fault and (old := _parse(before)) is not None:
            found = {entry.id for entry in entries}
            missing = [Entry(*row) for row in rows_of(old) if row[1] not in found]
            names = ", ".join(entry.id for entry in missing[:_MOST_NAMED])
            fault += f"; {len(missing):,} of its images are missing: {names}" * bool(missing)
            entries += missing
        entries = [e._replace(group=unicodedata.normalize("NFC", e.group)) for e in entries]
        columns = list(zip(*entries, strict=True)) or [()] * len(_SCHEMA)
        known = {"version": version, "fault": fault, "grouped": "yes" * self.grouped}
        table, sink = pa.table(columns, _SCHEMA.with_metadata(known)), pa.BufferOutputStream()
        with pa.ipc.new_file(sink, table.schema, options=_PACKED) as writer:
            writer.write_table(table)
        return bytes(sink.getvalue())


def _parse(index: bytes) -> Any:
    with suppress(pa.ArrowException, OSError):
        table = pa.ipc.open_file(index).read_all()
        table.validate(full=True)
        return table if table.schema.equals(_SCHEMA) else None
    return None


def index_here(work: Sequence[tuple[Shard, bytes]]) -> list[bytes]:
    threads = filesystem.slowest(shard.location for shard, _ in work).threads // 4
    return thread_each(lambda each: Shard.index(*each), work, threads)


class ShardSource(Source):
    """Set `recall`, `keep` and `index_all` before first use, to save and to share the indexing."""

    def __init__(
        self, location: str, files: dict[str, str], columns: Columns, grouped: bool
    ) -> None:
        """`files` has each shard's location, by its name within the source."""
        super().__init__(location)
        versions = filesystem.versions_of(list(files.values()))
        self.shards = [
            Shard(name, file, version, dict(columns), grouped)
            for (name, file), version in zip(files.items(), versions, strict=True)
        ]
        self.recall: Callable[[list[str]], list[bytes]] = lambda keys: [b""] * len(keys)
        self.keep: Callable[[dict[str, bytes]], None] = lambda indexes: None
        self.index_all: Callable[[Sequence[tuple[Shard, bytes]]], list[bytes]] = index_here
        self._fresh: dict[str, bytes] = {}

    def check(self) -> None:
        """Raise now, before anything is written, for a mistake that the first shard shows."""
        first = self.shards[0]
        index = _parse(before := self.recall([first.key])[0])
        if index is None or not first.is_current(index):
            index = _parse(self._fresh.setdefault(first.key, first.index(before)))
        if not len(index) and len(self.shards) == 1:
            fault = index.schema.metadata[b"fault"].decode()
            raise CosalError(f"no images found in {self.name}{': ' * bool(fault)}{fault}")

    def find(self, id: str) -> Item:
        if (row := self._finder(id)) is None:
            raise CosalError(f"{id} is not in {self.name}")
        return _member(tuple(row.values()), self._locations)

    def _shares(self) -> Iterator[Share]:
        table, faults = self._indexed
        self.errors += faults
        for rows in whole_groups(table):
            used = {
                number: self._locations[number] for number in rows["shard"].unique().to_pylist()
            }
            yield _Members(rows, used)

    @cached_property
    def _locations(self) -> dict[int, str]:
        return {number: shard.location for number, shard in enumerate(self.shards)}

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self._indexed[0])

    @cached_property
    def _indexed(self) -> tuple[Any, list[ListingError]]:
        """All members, sorted by group and id, and what is wrong with any shard."""
        keys = [shard.key for shard in self.shards]
        saved = dict(zip(keys, self.recall(keys), strict=True)) | self._fresh
        indexes = {key: _parse(content) for key, content in saved.items()}
        stale = [
            (shard, saved[shard.key])
            for shard in self.shards
            if shard.key not in self._fresh
            and (indexes[shard.key] is None or not shard.is_current(indexes[shard.key]))
        ]
        self.keep(self._fresh)
        for some in (stale[i : i + _KEPT_AT_ONCE] for i in range(0, len(stale), _KEPT_AT_ONCE)):
            made = dict(zip((shard.key for shard, _ in some), self.index_all(some), strict=True))
            self.keep(made)
            indexes |= {key: _parse(content) for key, content in made.items()}
        del saved, stale
        faults = [
            ListingError(shard.name, fault.decode())
            for shard in self.shards
            if (fault := indexes[shard.key].schema.metadata[b"fault"])
        ]
        table = pa.concat_tables(
            index.append_column("shard", [np.full(len(index), number, np.int32)])
            for number, index in enumerate(map(indexes.pop, keys))
        )
        order = [("group", "ascending"), ("id", "ascending")]
        return self._with_distinct_ids(table).sort_by(order), faults

    def _with_distinct_ids(self, table: Any) -> Any:
        """Two shards often both have a `0001.jpg`. Such names get their shard's in front."""
        for spelling in ("{shard}/{id}", "{id}~{checksum:08x}"):
            sums = table.group_by("id", use_threads=False).aggregate([("checksum", "min_max")])
            ends = sums["checksum_min_max"]
            shared = sums["id"].filter(pc.not_equal(*(pc.struct_field(ends, i) for i in (0, 1))))
            if not len(shared):
                break
            if "id" in self.shards[0].columns:
                raise CosalError(f"{self.name}: the id {shared[0]} stands for two images")
            is_shared = pc.is_in(table["id"], shared.combine_chunks()).combine_chunks()
            stems = [posixpath.splitext(shard.name)[0] for shard in self.shards]
            rows = rows_of(table.filter(is_shared).select(["id", "shard", "checksum"]))
            ids = [spelling.format(id=i, shard=stems[s], checksum=c) for i, s, c in rows]
            new = pc.replace_with_mask(
                table["id"].combine_chunks(), is_shared, pa.array(ids, _TYPES[str])
            )
            table = table.set_column(1, "id", new)
        return table


@dataclass(frozen=True)
class _Members:
    rows: Any
    locations: dict[int, str]

    def find_all(self) -> Found:
        # One image may be in a group twice.
        rows = (next(same) for _, same in groupby(rows_of(self.rows), lambda row: row[:2]))
        return Found(
            [
                Group(name, tuple(_member(row, self.locations) for row in own))
                for name, own in groupby(rows, lambda row: row[0])
            ]
        )


def _member(row: tuple[Any, ...], locations: dict[int, str]) -> Member:
    """Its version is its content's, so that writing a shard anew recomputes nothing else."""
    return Member(row[1], locations[row[-1]], f"{row[3]}-{row[2]}", None, row[2:-1])

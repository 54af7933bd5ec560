"""A table of paths and groups as a source."""

import io
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from cosal_dask.errors import CosalError
from cosal_dask.io import filesystem, urls
from cosal_dask.io.filesystem import versions_of
from cosal_dask.io.sources.base import ROOT_GROUP, Group, Item, Source
from cosal_dask.io.sources.tables import DELIMITED_SUFFIXES, ROUNDED_NUMBER, Row, read_rows
from cosal_dask.io.video.frames import is_video, list_frames, split_frame_id

_SCHEMA = pa.schema([(name, pa.large_string()) for name in ("group", "id", "path")])
_BATCH_ROWS = 65_536
_VERSION_BATCH_ROWS = 512
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_DRIVE = re.compile(r"[a-zA-Z]:/")


class ManifestSource(Source):
    """Rows are checked on opening, and held in Arrow columns: about 100 bytes each."""

    def __init__(self, location: str, grouped: bool, frame_step: int = 1) -> None:
        super().__init__(location)
        self._location = location
        self._grouped = grouped
        self._frame_step = frame_step
        self._has_ids: bool | None = None
        if urls.is_url(location):
            self._base = location.partition("?")[0].rpartition("/")[0] + "/"
        else:
            self._base = Path(location).parent.as_posix().rstrip("/") + "/"
        try:
            self._table = self._read()
        except CosalError as error:
            raise CosalError(f"manifest {self.name}: {error}") from None

    def find(self, id: str) -> Item:
        file, frame = (id, None) if id in self._paths_by_id else split_frame_id(id)
        return Item(id, self._locate(self._path(file)), "", frame)

    def path_of(self, id: str) -> str:
        return urls.redact(self._path(id)) if self.find(id).frame is None else id

    def _path(self, id: str) -> str:
        if id not in self._paths_by_id:
            raise CosalError(f"{id} is not in the manifest {self.name}")
        return self._paths_by_id[id]

    @cached_property
    def _paths_by_id(self) -> dict[str, str]:
        return {id: path for _, id, path in self._rows()}

    def _open(self) -> IO[bytes]:
        try:
            if (system := filesystem.of(self._location)) is filesystem.LOCAL:
                return Path(self._location).open("rb")
            return io.BytesIO(system.retry(lambda: system.fetch(self._location)))
        except Exception as error:  # each storage library has its own kinds
            raise CosalError(f"cannot read it: {urls.describe_error(error)}") from None

    def _read(self) -> Any:
        batches, suffix = [], PurePosixPath(self.name).suffix.lower()
        with self._open() as file:
            rows = map(self._check, read_rows(file, suffix))
            while batch := list(islice(rows, _BATCH_ROWS)):
                batches.append(pa.record_batch(list(zip(*batch, strict=True)), schema=_SCHEMA))
        table = pa.Table.from_batches(batches, _SCHEMA)
        if self._has_ids:
            _check_ids(table)
        elif pc.any(pc.match_substring(table["path"], "://")).as_py():
            table = _with_distinct_ids(table)
        if self._grouped and suffix in DELIMITED_SUFFIXES:
            _check_spelling(table["group"].unique().to_pylist())
        return table.sort_by([(name, "ascending") for name in _SCHEMA.names])

    def _check(self, row: Row) -> tuple[str, str, str]:
        line, path, group, id = row
        if self._has_ids is None:
            self._has_ids = bool(id)
        if not path:
            raise CosalError(f"row {line} has no path")
        if not group and self._grouped:
            missing = "'group' column" if group is None else "group"
            raise CosalError(f"row {line} has no {missing}")
        if bool(id) != self._has_ids:
            raise CosalError(f"row {line}: either every row has an id, or none")
        for value in (group, id):
            if value and "E+" in value and ROUNDED_NUMBER.fullmatch(value):
                raise CosalError(
                    f"row {line}: a spreadsheet has rounded {value}; format its column as text"
                )
        if not (text := f"{path}{group}{id}").isprintable() and _CONTROL.search(text):
            raise CosalError(f"row {line} has a line break or a control character in a value")
        group = unicodedata.normalize("NFC", group or ROOT_GROUP)
        if not urls.is_url(path):
            path = self._tidy(path)
        id = id or path
        return group, urls.url_id(id) if urls.is_url(id) else id, path

    def _tidy(self, path: str) -> str:
        """One spelling for a file, with `/`, and relative to the manifest if it lies under it."""
        if urls.is_url(self._base) and path[0] != "/":
            url = self._base + path
            if urls.redact(url) != urls.redact(self._base) + path:
                return url  # it has parameters, which must stay as they are and out of its id
        return posixpath.normpath(path.replace("\\", "/")).removeprefix(self._base)

    def _rows(self) -> Iterator[tuple[str, str, str]]:
        for batch in self._table.to_batches(_BATCH_ROWS):
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    def _locate(self, path: str) -> str:
        is_absolute = path[0] == "/" or urls.is_url(path) or _DRIVE.match(path)
        return path if is_absolute else self._base + path

    def _groups(self) -> Iterator[Group]:
        for name, pairs in groupby(self._items(), key=itemgetter(0)):
            files = [item for _, item in pairs]
            pictures = [file for file in files if not is_video(file.location)]
            if len(pictures) < len(files):
                videos = (file for file in files if is_video(file.location))
                frames = [item for file in videos for item in list_frames(file, self._frame_step)]
                files = pictures + frames
            yield Group.of(name, files, video=not pictures)

    def _items(self) -> Iterator[tuple[str, Item]]:
        rows = (next(repeats) for _, repeats in groupby(self._rows(), key=itemgetter(0, 1)))
        while batch := list(islice(rows, _VERSION_BATCH_ROWS)):
            locations = [self._locate(path) for _, _, path in batch]
            versions = versions_of(locations)
            for (group, id, _), location, version in zip(batch, locations, versions, strict=True):
                yield group, Item(id, location, version)


def _shared_ids(table: Any, file_of: Callable[[str], str]) -> dict[str, set[str]]:
    """The ids that stand for more than one file, with those files."""
    ends = table.group_by("id", use_threads=False).aggregate([("path", "min"), ("path", "max")])
    repeated = ends.filter(pc.field("path_min") != pc.field("path_max"))["id"].combine_chunks()
    files = defaultdict(set)
    for row in table.filter(pc.is_in(table["id"], repeated)).to_pylist():
        files[row["id"]].add(file_of(row["path"]) if urls.is_url(row["path"]) else row["path"])
    return {id: found for id, found in files.items() if len(found) > 1}


def _check_ids(table: Any) -> None:
    for id, files in _shared_ids(table, urls.url_id).items():
        first, second, *_ = sorted(files)
        raise CosalError(f"the id {id} stands for both {first} and {second}")


def _with_distinct_ids(table: Any) -> Any:
    if not (shared := _shared_ids(table, urls.id_with_login)):
        return table
    rows = zip(table["id"].to_pylist(), table["path"].to_pylist(), strict=True)
    ids = [urls.id_with_login(path) if id in shared else id for id, path in rows]
    return table.set_column(1, _SCHEMA.field("id"), pa.array(ids, pa.large_string()))


def _check_spelling(groups: list[str]) -> None:
    """In a table that people type, `Dogs` beside `dogs` may be a slip or may be meant."""
    spellings: dict[str, str] = {}
    for group in groups:
        other = spellings.setdefault(unicodedata.normalize("NFKC", group).casefold(), group)
        if other != group:
            raise CosalError(
                f"the groups '{other}' and '{group}' differ only in letter case or width; spell "
                "them alike, or keep them apart in a JSON Lines or Parquet manifest"
            )

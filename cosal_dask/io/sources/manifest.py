"""A table of paths and groups as a source."""

import io
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from cosal_dask.errors import CosalError
from cosal_dask.io import filesystem, urls
from cosal_dask.io.filesystem import versions_of
from cosal_dask.io.filesystem.buckets import SCHEMES
from cosal_dask.io.sources.arrow import Finder, rows_of, whole_groups
from cosal_dask.io.sources.base import ROOT_GROUP, Found, Group, Item, Share, Source
from cosal_dask.io.sources.columns import Columns
from cosal_dask.io.sources.embedded import holds_images
from cosal_dask.io.sources.tables import (
    BY_FOLDER,
    DELIMITED_SUFFIXES,
    PARQUET_SUFFIXES,
    ROUNDED_NUMBER,
    Row,
    read_rows,
)
from cosal_dask.io.video.frames import is_video, list_frames, split_frame_id

_SCHEMA = pa.schema([(name, pa.large_string()) for name in ("group", "id", "path", "version")])
_BATCH_ROWS = 65_536
_LISTED_ROWS = 2**19
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_DRIVE = re.compile(r"[a-zA-Z]:/")


def open_manifests(
    location: str, files: dict[str, str], columns: Columns, grouped: bool, frame_step: int
) -> Source:
    """`files` has each one's location by its name. Paths start from the folder that it is in."""

    def rows(name: str, file: str) -> Iterator[Row]:
        folder = posixpath.dirname(name)
        with open_file(file) as opened:
            suffix = PurePosixPath(urls.redact(file)).suffix.lower()
            for row in read_rows(opened, suffix, columns, grouped):
                yield (
                    (row[0], _locate(f"{folder}/", row[1]), *row[2:]) if folder and row[1] else row
                )

    each = {name if len(files) > 1 else "": rows(name, file) for name, file in files.items()}
    is_typed = any(name.lower().endswith(DELIMITED_SUFFIXES) for name in files)
    return ManifestSource(location, _root(files), each, grouped, frame_step, is_typed)


def open_paths(location: str, names: list[str], files: dict[str, str], frame_step: int) -> Source:
    """Images that a pattern matched. Each folder is a group."""
    rows = ((number, name, BY_FOLDER, None, None) for number, name in enumerate(names, 1))
    return ManifestSource(location, _root(files), {"": rows}, True, frame_step)


def is_parquet_manifest(files: dict[str, str], columns: Columns) -> bool:
    """By the first that can be read. Otherwise they hold images."""
    for name, file in files.items():
        with suppress(pa.ArrowException, OSError, CosalError):
            if not name.lower().endswith(PARQUET_SUFFIXES):
                return False
            with filesystem.of(file).open(file) as opened:
                return not holds_images(pyarrow.parquet.read_schema(opened), columns)
    return len(files) == 1


def _root(files: dict[str, str]) -> str:
    name, file = next(iter(files.items()))
    path = file.partition("?")[0] if urls.is_url(file) else Path(file).as_posix()
    return path.rsplit("/", name.count("/") + 1)[0] + "/"


def open_file(location: str) -> IO[bytes]:
    try:
        if (system := filesystem.of(location)) is filesystem.LOCAL:
            return Path(location).open("rb")
        return io.BytesIO(system.retry(lambda: system.fetch(location)))
    except Exception as error:  # each storage library has its own kinds
        raise CosalError(f"cannot read it: {urls.describe_error(error)}") from None


def _locate(base: str, path: str) -> str:
    return path if path[0] == "/" or urls.is_url(path) or _DRIVE.match(path) else base + path


class ManifestSource(Source):
    """Rows are checked on opening, and held in Arrow columns: about 100 bytes each."""

    def __init__(
        self,
        location: str,
        base: str,
        rows: Mapping[str, Iterator[Row]],
        grouped: bool,
        frame_step: int = 1,
        is_typed: bool = False,
    ) -> None:
        """`rows` are those of each file, by its name if there are several."""
        super().__init__(location)
        self._base, self._grouped, self._frame_step = base, grouped, frame_step
        self._has_ids: bool | None = None
        self._is_by_folder = False
        batches, name = [], ""
        try:
            for name in rows:
                checked = map(self._check, rows[name])
                while batch := list(islice(checked, _BATCH_ROWS)):
                    batches.append(pa.record_batch(list(zip(*batch, strict=True)), schema=_SCHEMA))
            table, name = pa.Table.from_batches(batches, _SCHEMA), ""
            if self._has_ids:
                _check_ids(table)
            elif pc.any(pc.match_substring(table["path"], "://")).as_py():
                table = _with_distinct_ids(table)
            if grouped and is_typed and not self._is_by_folder:
                _check_spelling(table["group"].unique().to_pylist())
        except CosalError as error:
            raise CosalError(f"manifest {self.name}: {name}{': ' * bool(name)}{error}") from None
        self._table = table.sort_by([(name, "ascending") for name in _SCHEMA.names])

    def find(self, id: str) -> Item:
        file, frame = (id, None) if self._finder(id) else split_frame_id(id)
        return Item(id, _locate(self._base, self._path(file)), "", frame)

    def path_of(self, id: str) -> str:
        return urls.redact(self._path(id)) if self.find(id).frame is None else id

    def as_file(self) -> bytes:
        """A Parquet manifest of the same images, wherever it is put. It holds no URL's secrets."""
        paths = [urls.redact(_locate(self._base, path)) for path in self._table["path"].to_pylist()]
        table = pa.table({"id": self._table["id"], "path": paths})
        pyarrow.parquet.write_table(table, sink := io.BytesIO())
        return sink.getvalue()

    def _path(self, id: str) -> str:
        if (row := self._finder(id)) is None:
            raise CosalError(f"{id} is not in the manifest {self.name}")
        return str(row["path"])

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self._table.select(["id", "path"]))

    def _check(self, row: Row) -> tuple[str, str, str, str]:
        line, path, group, id, version = row
        if group == BY_FOLDER and path:
            tidy = urls.redact(path if urls.is_url(path) else self._tidy(path))
            self._is_by_folder, group = True, posixpath.dirname(tidy) or ROOT_GROUP
        if self._has_ids is None:
            self._has_ids = bool(id)
        if not path:
            raise CosalError(f"row {line} has no path")
        if not group and self._grouped:
            raise CosalError(f"row {line} has no group")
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
        return group, urls.url_id(id) if urls.is_url(id) else id, path, version or ""

    def _tidy(self, path: str) -> str:
        """One spelling for a file, with `/`, and relative to the manifest if it lies under it."""
        if urls.is_url(self._base) and path[0] != "/":
            url = self._base + path
            if urls.redact(url) != urls.redact(self._base) + path:
                return url  # it has parameters, which must stay as they are and out of its id
        return posixpath.normpath(path.replace("\\", "/")).removeprefix(self._base)

    def _shares(self) -> Iterator[Share]:
        for rows in whole_groups(self._with_listed_versions()):
            yield _Rows(rows, self._base, self._frame_step)

    def _with_listed_versions(self) -> Any:
        """In the order of the paths, in which object storage tells of a thousand at once."""
        table = self._table
        is_listable = pc.match_substring_regex(table["path"], f"^({'|'.join(SCHEMES)})")
        if not (self._base.startswith(SCHEMES) or pc.any(is_listable).as_py()):
            return table
        paths, found = table.filter(pc.field("version") == "")["path"].unique().sort(), []
        for start in range(0, len(paths), _LISTED_ROWS):
            files = [
                _locate(self._base, p) for p in paths[start : start + _LISTED_ROWS].to_pylist()
            ]
            known = filesystem.listed_versions(files)
            found.append(pa.array([known.get(file, "") for file in files], pa.large_string()))
        listed = pa.chunked_array(found, pa.large_string()).take(pc.index_in(table["path"], paths))
        versions = pc.if_else(pc.equal(table["version"], ""), listed, table["version"])
        return table.set_column(3, _SCHEMA.field("version"), versions)


@dataclass(frozen=True)
class _Rows:
    rows: Any
    base: str
    frame_step: int

    def find_all(self) -> Found:
        return Found([self._group(*each) for each in groupby(self._items(), key=itemgetter(0))])

    def _group(self, name: str, pairs: Iterator[tuple[str, Item]]) -> Group:
        files = [item for _, item in pairs]
        pictures = [file for file in files if not is_video(file.location)]
        if len(pictures) < len(files):
            videos = (file for file in files if is_video(file.location))
            files = pictures + [
                item for file in videos for item in list_frames(file, self.frame_step)
            ]
        return Group.of(name, files, video=not pictures)

    def _items(self) -> Iterator[tuple[str, Item]]:
        rows = (next(same) for _, same in groupby(rows_of(self.rows), key=itemgetter(0, 1)))
        items = [(row[0], Item(row[1], _locate(self.base, row[2]), row[3])) for row in rows]
        # A disk is so quick to ask that no column is trusted instead.
        unknown = [item for _, item in items if not (item.version and urls.is_url(item.location))]
        for item, version in zip(unknown, versions_of([i.location for i in unknown]), strict=True):
            item.version = version
        return iter(items)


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

"""A tree of folders as a source: each folder that holds images is a group."""

import errno
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

from cosal_dask.collection import urls
from cosal_dask.collection.items import UNKNOWN_STAMP, Group, Item, ListingError, Source
from cosal_dask.collection.outputs import MARKER, is_our_output

ROOT_GROUP = "."
IMAGE_SUFFIXES = (
    *(".jpg", ".png", ".jpeg", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".heic"),
    *(".heif", ".hif", ".jpe", ".jfif", ".mpo", ".jp2", ".ppm", ".pgm", ".pnm"),
)
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
_ZARR_ROOT = "zarr.json"
_BY_ID = attrgetter("id")
_BY_NAME = attrgetter("name")


def local_stamp(status: os.stat_result) -> str:
    return f"{status.st_size}-{status.st_mtime_ns}"


def printable(name: str) -> str:
    """A file name that is not UTF-8, with its odd bytes spelt as `\\xe9`."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def _groups_in(prefix: str, items: list[Item], marked: bool) -> Iterator[Group]:
    """The groups made of one folder's files. `prefix` is what their ids start with."""
    if marked:
        items = [item for item in items if not is_our_output(item.location)]
    if items:
        items.sort(key=_BY_ID)
        yield Group(prefix[:-1] or ROOT_GROUP, tuple(items))


def _is_hidden_folder(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


@dataclass(slots=True)
class _Folder:
    path: str  # ends with a separator, as do the next three
    prefix: str
    real_path: str
    linked_from: tuple[str, ...]  # the real folders in which a link was followed to get here
    marked: bool


class LocalFolder(Source):
    def __init__(self, root: Path, exclude: Iterable[str] = (), outputs: bool = False) -> None:
        """With `outputs`, the pictures that we wrote are listed too."""
        super().__init__(printable(str(root)))
        self._root = root
        self._outputs = outputs
        self._exclude = {_real_folder(path) for path in exclude if not urls.is_url(path)}
        self._marked = any((folder / MARKER).exists() for folder in (root, *root.parents))

    def find(self, id: str) -> Item:
        location = f"{self._root}{os.sep}{id}"
        if "\\x" in id and not Path(location).exists():
            name = re.sub(r"\\x([89a-f][0-9a-f])", lambda m: chr(0xDC00 + int(m[1], 16)), id)
            location = f"{self._root}{os.sep}{name}"
        return Item(id, location, "")

    def _groups(self) -> Iterator[Group]:
        path = str(self._root).rstrip(os.sep) + os.sep
        stack = [_Folder(path, "", _real_folder(path), (), self._marked)]
        while stack:
            folder = stack.pop()
            try:
                items, children = self._scan(folder)
            except OSError as error:
                self._note(folder.prefix[:-1], error)
                continue
            stack += reversed(children)
            yield from _groups_in(folder.prefix, items, folder.marked and not self._outputs)

    def _why_empty(self) -> str:
        ours = f"; pictures that cosal wrote under a {MARKER} file do not count"
        return super()._why_empty() + (ours if self._marked else "")

    def _note(self, folder: str, error: OSError) -> None:
        self.errors.append(ListingError(folder or ROOT_GROUP, urls.describe_error(error)))

    def _scan(self, folder: _Folder) -> tuple[list[Item], list[_Folder]]:
        items, others = [], []
        prefix = folder.prefix
        with os.scandir(folder.path) as entries:
            for entry in entries:
                name = entry.name
                if name[0] == "." or not name.lower().endswith(IMAGE_SUFFIXES):
                    others.append(entry)
                    continue
                try:
                    if entry.is_dir():
                        others.append(entry)
                        continue
                    stamp = local_stamp(entry.stat())
                except OSError:
                    stamp = UNKNOWN_STAMP
                items.append(Item(prefix + printable(name), entry.path, stamp))
        if not others:
            return items, []
        names = {entry.name for entry in others}
        if _ZARR_ROOT in names and prefix and not items:
            return [], []
        folder.marked |= MARKER in names
        children = (self._enter(folder, entry) for entry in sorted(others, key=_BY_NAME))
        return items, [child for child in children if child]

    def _enter(self, parent: _Folder, entry: os.DirEntry[str]) -> _Folder | None:
        if _is_hidden_folder(entry.name):
            return None
        name = parent.prefix + printable(entry.name)
        real_path, linked_from = parent.real_path + entry.name + os.sep, parent.linked_from
        try:
            if entry.is_symlink():
                entry.stat()
                real_path, linked_from = _real_folder(entry.path), (*linked_from, parent.real_path)
                if any(visited.startswith(real_path) for visited in linked_from):
                    return None
            if not entry.is_dir() or real_path in self._exclude:
                return None
        except OSError as error:
            # A dead link may stand for a whole volume that is not mounted.
            if error.errno != errno.ELOOP:
                self._note(name, error)
            return None
        return _Folder(entry.path + os.sep, name + "/", real_path, linked_from, parent.marked)


def _real_folder(path: str) -> str:
    return os.path.realpath(path).rstrip(os.sep) + os.sep


class RemoteFolder(Source):
    """A prefix on S3 or any other storage that fsspec can list."""

    def __init__(self, url: str, exclude: Iterable[str]) -> None:
        super().__init__(urls.redact(url))
        self._url = url.rstrip("/") + "/"
        self._exclude = {path.rstrip("/") + "/" for path in exclude}

    def find(self, id: str) -> Item:
        return Item(id, self._url + id, "")

    def _groups(self) -> Iterator[Group]:
        waiting = deque([("", False)])
        listing: deque[tuple[str, bool, Future[dict[str, Any]]]] = deque()
        with ThreadPoolExecutor(urls.REMOTE_THREADS) as pool:
            while waiting or listing:
                while waiting and len(listing) < urls.REMOTE_THREADS:
                    prefix, marked = waiting.popleft()
                    listing.append((prefix, marked, pool.submit(self._list, prefix)))
                prefix, marked, future = listing.popleft()
                try:
                    entries = future.result()
                except Exception as error:  # each storage library has its own kinds
                    cause = urls.describe_error(error)
                    self.errors.append(ListingError(prefix[:-1] or ROOT_GROUP, cause))
                    continue
                marked |= MARKER in entries
                items, children = self._sort_out(prefix, entries)
                waiting += [(child, marked) for child in children]
                yield from _groups_in(prefix, items, marked)

    def _list(self, prefix: str) -> dict[str, Any]:
        """A folder's entries by name; the names of folders end with a slash."""
        system, path = urls.file_system(self._url + prefix)
        entries = {}
        for info in urls.patiently(lambda: system.ls(path, detail=True)):
            # Some tools write an empty object for the folder itself.
            if (full_name := info["name"].rstrip("/")) != path.rstrip("/"):
                ending = "/" if info["type"] == "directory" else ""
                entries[full_name.rpartition("/")[2] + ending] = info
        return entries

    def _sort_out(self, prefix: str, entries: dict[str, Any]) -> tuple[list[Item], list[str]]:
        items = [
            Item(prefix + name, self._url + prefix + name, urls.remote_stamp(info))
            for name, info in entries.items()
            if name.lower().endswith(IMAGE_SUFFIXES) and name[0] != "."
        ]
        if _ZARR_ROOT in entries and prefix and not items:
            return [], []
        children = [
            prefix + name
            for name in sorted(entries)
            if name.endswith("/") and not _is_hidden_folder(name[:-1])
        ]
        return items, [child for child in children if self._url + child not in self._exclude]

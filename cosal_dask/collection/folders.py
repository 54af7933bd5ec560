"""A tree of folders as a source: each folder that holds images is a group."""

import errno
import os
import re
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path, PurePosixPath
from typing import Any

from cosal_dask.collection import urls
from cosal_dask.collection.items import UNKNOWN_STAMP, Group, Item, ListingError, Source
from cosal_dask.collection.outputs import MARKER, is_our_output
from cosal_dask.collection.video import VIDEO_SUFFIXES, split_frame_id, video_group
from cosal_dask.errors import CosalError

ROOT_GROUP = "."
IMAGE_SUFFIXES = (
    *(".jpg", ".png", ".jpeg", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".heic"),
    *(".heif", ".hif", ".jpe", ".jfif", ".mpo", ".jp2", ".j2k", ".ppm", ".pgm", ".pnm"),
)
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
_SYSTEM_FILES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}
_ZARR_ROOT = "zarr.json"
_COCO_EXPORT = "coco.json"
_ESCAPE = re.compile(r"\\x(5c|[89a-f][0-9a-f])")
_BY_ID = attrgetter("id")
_BY_NAME = attrgetter("name")


def local_stamp(status: os.stat_result) -> str:
    return f"{status.st_size}-{status.st_mtime_ns}"


def stamp_of(location: str) -> str:
    return stamps_of([location])[0]


def stamps_of(locations: Sequence[str], each: Callable[..., Iterable[Any]] = map) -> list[str]:
    """Failures that may pass are retried in rounds, so a hundred wait no longer than one."""
    stamps = list(each(_try_stamp, locations))
    for wait in urls.REMOTE_RETRY_WAITS:
        if not (pending := [index for index, stamp in enumerate(stamps) if not stamp]):
            break
        time.sleep(wait)
        retried = each(_try_stamp, [locations[index] for index in pending])
        for index, stamp in zip(pending, retried, strict=True):
            stamps[index] = stamp
    # Such a file may yet be read. Its version must equal no other, or a change would be missed.
    return [stamp or f"unchecked-{secrets.token_hex(8)}" for stamp in stamps]


def _try_stamp(location: str) -> str | None:
    try:
        if not urls.is_url(location):
            return local_stamp(os.stat(location))  # noqa: PTH116 (pathlib would double the cost)
        system, path = urls.file_system(location)
        return urls.remote_stamp(system.info(path))
    except CosalError:
        raise
    except Exception as error:  # loading tries the file again, and reports the cause
        return None if urls.may_pass(error) else UNKNOWN_STAMP


def printable(name: str) -> str:
    """A file name that is not UTF-8, with its odd bytes spelt as `\\xe9`."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def _name_id(name: str) -> str:
    """`printable`, but one to one: a backslash that would read as an escape is spelt `\\x5c`."""
    return printable(_ESCAPE.sub(r"\\x5cx\1", name) if "\\" in name else name)


def _name_of(id: str) -> str:
    return _ESCAPE.sub(lambda found: os.fsdecode(bytes.fromhex(found[1])), id)


def _extensions_left_out(files: Iterable[str], marked: bool) -> Iterator[str]:
    for name in map(str.lower, files):
        is_clutter = name[0] == "." or name in _SYSTEM_FILES or (marked and name == _COCO_EXPORT)
        if not (is_clutter or name.endswith(IMAGE_SUFFIXES + VIDEO_SUFFIXES)):
            yield printable(PurePosixPath(name).suffix)


def _groups_in(
    prefix: str, items: list[Item], videos: list[Item], marked: bool, frame_step: int
) -> Iterator[Group]:
    """The groups made of one folder's files. `prefix` is what their ids start with."""
    if marked:
        items = [item for item in items if not is_our_output(item.location)]
    if items:
        items.sort(key=_BY_ID)
        yield Group(prefix[:-1] or ROOT_GROUP, tuple(items))
    for video in videos:
        if not (marked and is_our_output(video.location)):
            yield video_group(video, frame_step)


def _is_video_name(name: str) -> bool:
    return name[0] != "." and name.lower().endswith(VIDEO_SUFFIXES)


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
    def __init__(
        self, root: Path, exclude: Iterable[str] = (), outputs: bool = False, frame_step: int = 1
    ) -> None:
        """With `outputs`, the pictures that we wrote are listed too."""
        super().__init__(printable(str(root)))
        self._root = root
        self._frame_step = frame_step
        self._outputs = outputs
        self._exclude = {_real_folder(path) for path in exclude if not urls.is_url(path)}
        self._marked = any((folder / MARKER).exists() for folder in (root, *root.parents))

    def find(self, id: str) -> Item:
        file, frame = split_frame_id(id)
        return Item(id, f"{self._root}{os.sep}{_name_of(file)}", "", frame)

    def _groups(self) -> Iterator[Group]:
        path = str(self._root).rstrip(os.sep) + os.sep
        stack = [_Folder(path, "", _real_folder(path), (), self._marked)]
        while stack:
            folder = stack.pop()
            try:
                items, videos, children = self._scan(folder)
            except OSError as error:
                self._note(folder.prefix[:-1], error)
                continue
            stack += reversed(children)
            marked = folder.marked and not self._outputs
            yield from _groups_in(folder.prefix, items, videos, marked, self._frame_step)

    def _why_empty(self) -> str:
        ours = f"; pictures that cosal wrote under a {MARKER} file do not count"
        return super()._why_empty() + (ours if self._marked else "")

    def _note(self, folder: str, error: OSError) -> None:
        self.errors.append(ListingError(folder or ROOT_GROUP, urls.describe_error(error)))

    def _scan(self, folder: _Folder) -> tuple[list[Item], list[Item], list[_Folder]]:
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
                    stamp = stamp_of(entry.path)
                items.append(Item(prefix + _name_id(name), entry.path, stamp))
        if not others:
            return items, [], []
        names = {entry.name for entry in others}
        if _ZARR_ROOT in names and prefix and not items:
            return [], [], []
        folder.marked |= MARKER in names
        files = (
            entry.name
            for entry in others
            if os.path.isfile(entry)  # noqa: PTH113 (it never raises)
            and folder.real_path + entry.name + os.sep not in self._exclude
        )
        self.left_out.update(_extensions_left_out(files, folder.marked))
        videos, children = [], []
        for entry in sorted(others, key=_BY_NAME):
            if _is_video_name(entry.name) and not entry.is_dir():
                videos.append(Item(prefix + _name_id(entry.name), entry.path, stamp_of(entry.path)))
            else:
                children.append(self._enter(folder, entry))
        return items, videos, [child for child in children if child]

    def _enter(self, parent: _Folder, entry: os.DirEntry[str]) -> _Folder | None:
        if _is_hidden_folder(entry.name):
            return None
        name = parent.prefix + _name_id(entry.name)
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

    def __init__(self, url: str, exclude: Iterable[str], frame_step: int = 1) -> None:
        super().__init__(urls.redact(url))
        self._frame_step = frame_step
        self._url = url.rstrip("/") + "/"
        self._exclude = {path.rstrip("/") + "/" for path in exclude}

    def find(self, id: str) -> Item:
        file, frame = split_frame_id(id)
        return Item(id, self._url + file, "", frame)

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
                items, children = self._sort_out(prefix, entries, marked)
                waiting += [(child, marked) for child in children]
                videos = [
                    self._item(prefix + name, entries[name])
                    for name in sorted(filter(_is_video_name, entries))
                ]
                yield from _groups_in(prefix, items, videos, marked, self._frame_step)

    def _item(self, id: str, info: dict[str, Any]) -> Item:
        return Item(id, self._url + id, urls.remote_stamp(info))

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

    def _sort_out(
        self, prefix: str, entries: dict[str, Any], marked: bool
    ) -> tuple[list[Item], list[str]]:
        items = [
            self._item(prefix + name, info)
            for name, info in entries.items()
            if name.lower().endswith(IMAGE_SUFFIXES) and name[0] != "."
        ]
        if _ZARR_ROOT in entries and prefix and not items:
            return [], []
        files = (name for name in entries if not name.endswith("/"))
        self.left_out.update(_extensions_left_out(files, marked))
        children = [
            prefix + name
            for name in sorted(entries)
            if name.endswith("/") and not _is_hidden_folder(name[:-1])
        ]
        return items, [child for child in children if self._url + child not in self._exclude]

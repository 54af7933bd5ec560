"""A tree of folders, on a disk or on object storage: each that holds images is a group."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from cosal_dask.io import filesystem
from cosal_dask.io.filesystem.base import Listing
from cosal_dask.io.outputs import COCO_FILE, MARKER, YOLO_FILE, is_our_output
from cosal_dask.io.sources.base import ROOT_GROUP, Found, Group, Item, ListingError, Share, Source
from cosal_dask.io.urls import describe_error, printable
from cosal_dask.io.video.frames import VIDEO_SUFFIXES, split_frame_id, video_group

IMAGE_SUFFIXES = (
    *(".jpg", ".png", ".jpeg", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".heic"),
    *(".heif", ".hif", ".jpe", ".jfif", ".mpo", ".jp2", ".j2k", ".ppm", ".pgm", ".pnm"),
)
SHARE_SECONDS, SHARE_FOLDERS = 1, 1024
_SUFFIXES = IMAGE_SUFFIXES + VIDEO_SUFFIXES
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
_SYSTEM_FILES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}
_ZARR_ROOT = "zarr.json"  # of anyone's Zarr store, whose chunks are no photos
_ESCAPE = re.compile(r"\\x(5c|[89a-f][0-9a-f])")


@dataclass(slots=True)
class _Folder:
    location: str  # ends with a slash, as do the next three
    prefix: str  # of its files' ids
    real_location: str
    linked_from: tuple[str, ...]  # the real folders in which a link was followed to get here
    marked: bool  # whether it may hold our own pictures


class FolderSource(Source):
    def __init__(
        self, root: str, exclude: Iterable[str] = (), frame_step: int = 1, outputs: bool = False
    ) -> None:
        """With `outputs`, the pictures that we wrote are listed too."""
        super().__init__(root)
        self._system, self._frame_step, self._outputs = filesystem.of(root), frame_step, outputs
        self._root = root.rstrip("/") + "/"
        self._exclude = {filesystem.of(path).real_folder(path) for path in exclude}
        above = Path(root, MARKER).parents if self._system is filesystem.LOCAL else ()
        self._marked = any((folder / MARKER).exists() for folder in above)

    def find(self, id: str) -> Item:
        file, frame = split_frame_id(id)
        name = _ESCAPE.sub(lambda found: os.fsdecode(bytes.fromhex(found[1])), file)
        return Item(id, self._root + name, "", frame)

    def _shares(self) -> Iterator[Share]:
        root = _Folder(self._root, "", self._system.real_folder(self._root), (), self._marked)
        yield _Folders(self._root, self._exclude, self._frame_step, self._outputs, [root])

    def _why_empty(self) -> str:
        ours = f"; pictures that cosal wrote under a {MARKER} file do not count"
        return super()._why_empty() + (ours if self._marked else "")


@dataclass
class _Folders:
    """Some folders, and all that is under them."""

    root: str
    exclude: set[str]
    frame_step: int
    outputs: bool
    stack: list[_Folder]  # the last comes first
    seconds: float = 0  # it grows, so that the first groups come at once

    def find_all(self) -> Found:
        self._system = filesystem.of(self.root)
        self._errors, self._left_out = list[ListingError](), Counter[str]()
        stack, ahead, groups = [*self.stack], self._system.threads, list[Group]()
        deadline = time.monotonic() + self.seconds
        scans: dict[str, Future[Listing]] = {}
        with ThreadPoolExecutor(ahead) as pool:
            while stack:
                is_time_up = bool(groups) and time.monotonic() >= deadline
                if is_time_up and stack[-1].location not in scans:
                    break
                for folder in stack[-ahead:] if ahead > 1 and not is_time_up else ():
                    if folder.location not in scans:
                        scans[folder.location] = pool.submit(self._scan, folder)
                folder = stack.pop()
                try:
                    scan = scans.pop(folder.location, None)
                    listing = scan.result() if scan else self._scan(folder)
                except Exception as error:  # each storage library has its own kinds
                    self._note(folder.prefix[:-1], error)
                    continue
                if listing.versions or not folder.prefix or _ZARR_ROOT not in listing.others:
                    folder.marked |= MARKER in listing.others
                    self._count_others(folder, listing)
                    stack += reversed([*self._children(folder, listing)])
                    groups += self._groups_in(folder, listing)
        # A long job is split, so that many workers can take part.
        ways = 4 if self.seconds == SHARE_SECONDS else 1
        step = min(-(-len(stack) // ways), SHARE_FOLDERS) or 1
        seconds = min(4 * self.seconds + 0.02, SHARE_SECONDS)
        starts = range(0, len(stack), step)
        more = [replace(self, stack=stack[i : i + step], seconds=seconds) for i in starts]
        return Found(groups, more[::-1], self._errors, self._left_out)

    def _scan(self, folder: _Folder) -> Listing:
        return self._system.retry(lambda: self._system.scan(folder.location, is_input))

    def _note(self, folder: str, error: Exception) -> None:
        self._errors.append(ListingError(folder or ROOT_GROUP, describe_error(error)))

    def _groups_in(self, folder: _Folder, listing: Listing) -> Iterator[Group]:
        images: list[Item] = []
        videos, prefix = images.copy(), folder.prefix
        for name, version in listing.versions.items():
            location = folder.location + name
            if not (folder.marked and not self.outputs and is_our_output(location)):
                item = Item(
                    prefix + _id(name), location, version or filesystem.version_of(location)
                )
                (videos if name.lower().endswith(VIDEO_SUFFIXES) else images).append(item)
        if images:
            yield Group.of(prefix[:-1] or ROOT_GROUP, images)
        for video in sorted(videos, key=lambda item: item.id):
            yield video_group(video, self.frame_step)

    def _count_others(self, folder: _Folder, listing: Listing) -> None:
        for name in listing.others:
            is_ours = f"{folder.real_location}{name}/" in self.exclude
            is_ours |= folder.marked and name in (COCO_FILE, YOLO_FILE)
            if not (is_ours or name[0] == "." or name.lower() in _SYSTEM_FILES):
                self._left_out[printable(PurePosixPath(name.lower()).suffix)] += 1

    def _children(self, parent: _Folder, listing: Listing) -> Iterator[_Folder]:
        for name in sorted([*listing.folders, *listing.errors]):
            if name.startswith(".") or name in _SYSTEM_FOLDERS:
                continue
            if name in listing.errors:
                self._note(parent.prefix + _id(name), listing.errors[name])
                continue
            real, linked_from = f"{parent.real_location}{name}/", parent.linked_from
            if target := listing.folders[name]:
                real, linked_from = target, (*linked_from, parent.real_location)
            is_loop = target and any(visited.startswith(real) for visited in linked_from)
            if not (is_loop or real in self.exclude):
                location, prefix = f"{parent.location}{name}/", f"{parent.prefix}{_id(name)}/"
                yield _Folder(location, prefix, real, linked_from, parent.marked)


def is_input(name: str) -> bool:
    return name[0] != "." and name.lower().endswith(_SUFFIXES)


def is_hidden(path: str) -> bool:
    return any(part[:1] == "." or part in _SYSTEM_FOLDERS for part in path.split("/"))


def _id(name: str) -> str:
    """`printable`, but one to one: a backslash that would read as an escape is spelt `\\x5c`."""
    return printable(_ESCAPE.sub(r"\\x5cx\1", name) if "\\" in name else name)

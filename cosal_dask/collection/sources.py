"""Choosing the kind of source that a path or URL names."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from cosal_dask.collection import urls
from cosal_dask.collection.folders import LocalFolder, RemoteFolder, printable, stamp_of
from cosal_dask.collection.items import Group, Item, Source
from cosal_dask.collection.tables import MANIFEST_SUFFIXES
from cosal_dask.collection.video import is_video, split_frame_id, video_group
from cosal_dask.errors import CosalError


def open_source(
    source: str | os.PathLike[str],
    exclude: Iterable[str | os.PathLike[str]] = (),
    grouped: bool = True,
    frame_step: int = 1,
) -> Source:
    """Open a folder, a manifest or a video, by path or URL.

    What is in `exclude` is not listed or counted. Unless `grouped`, a manifest needs no groups.
    """
    location = os.fspath(source).removeprefix("file://")
    excluded = [os.fspath(folder).removeprefix("file://") for folder in exclude]
    is_manifest = urls.redact(location).lower().endswith(MANIFEST_SUFFIXES)
    if not urls.is_url(location):
        path = Path(os.path.abspath(Path(location).expanduser()))  # noqa: PTH100 (keeps links)
        if path.is_dir():
            return LocalFolder(path, excluded, frame_step=frame_step)
        if not path.exists():
            raise CosalError(f"the source {location} does not exist")
        if is_video(location):
            return LoneVideo(str(path), path.name, frame_step)
        if not is_manifest:
            raise CosalError(
                f"the source {location} is neither a folder nor a manifest "
                "(.csv, .tsv, .jsonl or .parquet), nor a video"
            )
        location = str(path)
    elif is_video(location):
        return LoneVideo(location, urls.redact(location).rpartition("/")[2], frame_step)
    elif not is_manifest:
        if location.startswith(("http://", "https://")):
            raise CosalError(f"cannot list {urls.redact(location)}; name its files in a manifest")
        urls.file_system(location)  # fails now if the storage's library is missing
        return RemoteFolder(location, excluded, frame_step)

    from cosal_dask.collection.manifests import Manifest  # PyArrow is slow to import

    return Manifest(location, grouped, frame_step)


class LoneVideo(Source):
    def __init__(self, location: str, file_name: str, frame_step: int) -> None:
        super().__init__(printable(urls.redact(location)))
        self._location = location
        self._id = printable(file_name)
        self._frame_step = frame_step

    def find(self, id: str) -> Item:
        return Item(id, self._location, "", split_frame_id(id)[1])

    def _groups(self) -> Iterator[Group]:
        file = Item(self._id, self._location, stamp_of(self._location))
        yield video_group(file, self._frame_step)

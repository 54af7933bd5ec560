"""Choosing the kind of source that a path or URL names."""

import os
from collections.abc import Iterable

from cosal_dask.errors import CosalError
from cosal_dask.io import filesystem, urls
from cosal_dask.io.sources.base import Source
from cosal_dask.io.sources.folder import FolderSource
from cosal_dask.io.sources.tables import MANIFEST_SUFFIXES
from cosal_dask.io.sources.video_file import VideoSource
from cosal_dask.io.video.frames import is_video


def open_source(
    source: str | os.PathLike[str],
    exclude: Iterable[str | os.PathLike[str]] = (),
    grouped: bool = True,
    frame_step: int = 1,
) -> Source:
    """Open a folder, a manifest or a video, by path or URL.

    What is in `exclude` is not listed or counted. Unless `grouped`, a manifest needs no groups.
    """
    location = filesystem.absolute(source)
    system, name = filesystem.of(location), urls.redact(os.fspath(source))
    if (is_folder := system.is_folder(location)) is None:
        raise CosalError(f"the source {name} does not exist")
    # A URL cannot be seen to be a folder, so its ending decides.
    if not (is_folder and system is filesystem.LOCAL):
        if is_video(location):
            return VideoSource(location, frame_step)
        if name.lower().endswith(MANIFEST_SUFFIXES):
            from cosal_dask.io.sources.manifest import ManifestSource  # PyArrow is slow to import

            return ManifestSource(location, grouped, frame_step)
    if not is_folder:
        raise CosalError(
            f"the source {name} is neither a folder that can be listed, "
            "nor a manifest (.csv, .tsv, .jsonl or .parquet), nor a video"
        )
    return FolderSource(location, map(filesystem.absolute, exclude), frame_step)

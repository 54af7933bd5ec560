"""Choosing the kind of source that a path, a URL, a pattern or a table names."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

from cosal_dask.errors import CosalError, UsageError
from cosal_dask.io import filesystem, urls
from cosal_dask.io.sources.base import IN_MEMORY, Source
from cosal_dask.io.sources.columns import Columns, check_roles
from cosal_dask.io.sources.folder import FolderSource, is_hidden, is_input
from cosal_dask.io.sources.tables import MANIFEST_SUFFIXES, PARQUET_SUFFIXES
from cosal_dask.io.sources.video_file import VideoSource
from cosal_dask.io.video.frames import is_video

SourceLike: TypeAlias = str | os.PathLike[str] | Any  # or a DataFrame, or an Arrow table

# Of the files in one folder, the first kind counts: img2dataset puts a table beside each tar.
_KINDS = ((".tar",), PARQUET_SUFFIXES, (".zip",), MANIFEST_SUFFIXES)
_STREAMS = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}")  # as WebDataset names its shards
_PATTERN = re.compile(r"[*?[{]")


def open_source(
    source: SourceLike,
    exclude: Iterable[str | os.PathLike[str]] = (),
    grouped: bool = True,
    frame_step: int = 1,
    columns: Columns | None = None,
) -> Source:
    """What is in `exclude` is not listed or counted. Unless `grouped`, a table needs no groups."""
    check_roles(columns := columns or {})
    if not isinstance(source, str | os.PathLike):
        from cosal_dask.io.sources.memory import open_table  # PyArrow is slow to import

        return open_table(source, columns, grouped, frame_step)
    if source == IN_MEMORY:
        raise CosalError("the source was a table in memory")
    location, excluded = filesystem.absolute(source), list(map(filesystem.absolute, exclude))
    system, name = filesystem.of(location), urls.redact(os.fspath(source))
    is_folder, is_local = system.is_folder(location), system is filesystem.LOCAL
    files: dict[str, str] = {}
    if _PATTERN.search(name) and (is_folder is None or not is_local):
        files = _matching(location, bool(is_folder) or is_local)
    if is_folder is None and not files:
        raise CosalError(f"the source {name} does not exist")
    # A URL cannot be seen to be a folder, so its ending decides.
    if not (files or (is_folder and is_local)):
        if is_video(location):
            return VideoSource(location, frame_step)
        if name.lower().endswith(_STREAMS):
            raise CosalError(f"{name} cannot be read in parts: unpack it, or make it a plain .tar")
        if name.lower().endswith(sum(_KINDS, ())):
            files = {posixpath.basename(name): location}
    if not (files or is_folder):
        raise CosalError(
            f"the source {name} is neither a folder that can be listed, nor a manifest (.csv, "
            ".tsv, .txt, .jsonl or .parquet), nor a shard (.tar, .zip or .parquet), nor a video"
        )
    if files := files or _tables_in(location, excluded, bool(columns)):
        return _of_files(location, files, columns, grouped, frame_step)
    if columns:
        raise UsageError(f"--column is for manifests and shards, and {name} has none")
    return FolderSource(location, excluded, frame_step)


def _of_files(
    location: str, files: dict[str, str], columns: Columns, grouped: bool, frame_step: int
) -> Source:
    from cosal_dask.io.sources import manifest
    from cosal_dask.io.sources.shards.source import ShardSource

    for suffixes in _KINDS:
        if own := {name: file for name, file in files.items() if name.lower().endswith(suffixes)}:
            if suffixes is MANIFEST_SUFFIXES or manifest.is_parquet_manifest(own, columns):
                return manifest.open_manifests(location, own, columns, grouped, frame_step)
            return ShardSource(location, own, columns, grouped)
    return manifest.open_paths(
        location, [name for name in files if is_input(name)], files, frame_step
    )


def _tables_in(folder: str, excluded: list[str], whatever_else: bool) -> dict[str, str]:
    """The shards and manifests of a folder that holds no loose images."""
    root, found = folder.rstrip("/") + "/", {}
    outside = tuple(path.removeprefix(root) + "/" for path in excluded)
    try:
        for name in _files_under(root):
            if is_hidden(name) or name.startswith(outside):
                continue
            if is_input(name) and not whatever_else:
                return {}
            # A note is no list of paths.
            if name.lower().endswith(sum(_KINDS, ())) and not name.lower().endswith(".txt"):
                found[name] = root + name
    except (OSError, ValueError):  # listing it as a folder reports the cause
        return {}
    return dict(sorted(found.items()))


def _files_under(folder: str) -> Iterator[str]:
    return filesystem.of(folder).files_under(folder)


def _matching(pattern: str, can_list: bool) -> dict[str, str]:
    """By their names below the last folder that is spelt out."""
    magic = _PATTERN.search(pattern)
    assert magic
    root = pattern[: pattern.rfind("/", 0, magic.start()) + 1]
    names = [pattern.removeprefix(root)]
    if found := _RANGE.search(names[0]):
        numbers = range(int(found[1]), min(int(found[2]), int(found[1]) + 10**6) + 1)
        names = [names[0].replace(found[0], f"{n:0{len(found[1])}}") for n in numbers]
        if not _PATTERN.search(urls.redact(root + names[0]).removeprefix(urls.redact(root))):
            return {
                urls.redact(root + name).removeprefix(urls.redact(root)): root + name
                for name in names
            }
    if not can_list:
        return {}
    wanted = [name.split("/") for name in names]
    listed = (name for name in _files_under(root) if not is_hidden(name))
    try:
        matching = [name for name in listed if any(_fits(name.split("/"), w) for w in wanted)]
    except (FileNotFoundError, NotADirectoryError):
        return {}
    return {name: root + name for name in sorted(matching)}


def _fits(parts: list[str], pattern: list[str]) -> bool:
    if pattern[:1] == ["**"]:
        return any(_fits(parts[start:], pattern[1:]) for start in range(len(parts) + 1))
    if not (parts and pattern):
        return parts == pattern
    return fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])

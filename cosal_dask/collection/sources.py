"""Choosing the kind of source that a path or URL names."""

import os
from collections.abc import Iterable
from pathlib import Path

from cosal_dask.collection import urls
from cosal_dask.collection.folders import LocalFolder, RemoteFolder
from cosal_dask.collection.items import Source
from cosal_dask.collection.tables import MANIFEST_SUFFIXES
from cosal_dask.errors import CosalError


def open_source(
    source: str | os.PathLike[str],
    exclude: Iterable[str | os.PathLike[str]] = (),
    grouped: bool = True,
) -> Source:
    """Open a folder or a manifest, by path or URL.

    The folders in `exclude` are not listed. Unless `grouped`, a manifest needs no groups.
    """
    location = os.fspath(source).removeprefix("file://")
    excluded = [os.fspath(folder).removeprefix("file://") for folder in exclude]
    is_manifest = urls.redact(location).lower().endswith(MANIFEST_SUFFIXES)
    if not urls.is_url(location):
        path = Path(os.path.abspath(Path(location).expanduser()))  # noqa: PTH100 (keeps links)
        if path.is_dir():
            return LocalFolder(path, excluded)
        if not path.exists():
            raise CosalError(f"the source {location} does not exist")
        if not is_manifest:
            raise CosalError(
                f"the source {location} is neither a folder nor a manifest "
                "(.csv, .tsv, .jsonl or .parquet)"
            )
        location = str(path)
    elif not is_manifest:
        if location.startswith(("http://", "https://")):
            raise CosalError(f"cannot list {urls.redact(location)}; name its files in a manifest")
        urls.file_system(location)  # fails now if the storage's library is missing
        return RemoteFolder(location, excluded)

    from cosal_dask.collection.manifests import Manifest  # PyArrow is slow to import

    return Manifest(location, grouped)

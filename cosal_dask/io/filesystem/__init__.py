"""Files by path or by URL. Nothing outside this package needs to tell the two apart."""

import os
import secrets
from collections.abc import Iterable, Sequence

from cosal_dask.errors import CosalError
from cosal_dask.io.filesystem.base import FileSystem
from cosal_dask.io.filesystem.buckets import SCHEMES
from cosal_dask.io.filesystem.local import LocalFileSystem
from cosal_dask.io.filesystem.objects import ObjectStorage
from cosal_dask.io.filesystem.remote import RemoteFileSystem
from cosal_dask.io.retry import may_pass
from cosal_dask.io.urls import is_url

LOCAL, REMOTE, OBJECTS = LocalFileSystem(), RemoteFileSystem(), ObjectStorage()
UNKNOWN_VERSION = "unknown"  # of a file that is missing or forbidden; reading it gives the cause


def of(location: str) -> FileSystem:
    return LOCAL if not is_url(location) else OBJECTS if location.startswith(SCHEMES) else REMOTE


def slowest(locations: Iterable[str]) -> FileSystem:
    """The one whose threads and retries suit a mix of locations."""
    return of(next(filter(is_url, locations), ""))


def absolute(location: str | os.PathLike[str]) -> str:
    """A path or URL as people give it, in a form that means the same in any process."""
    text = os.fspath(location).removeprefix("file://")
    return of(text).absolute(text)


def versions_of(locations: Sequence[str]) -> list[str]:
    """For each file, a text that changes when its contents do."""
    system, known = slowest(locations), listed_versions(locations)
    rest = [file for file in locations if file not in known]
    found = system.retry.each(lambda file: of(file).version(file), rest, system.threads)
    texts = (text if isinstance(text, str) else version_after(text) for text in found)
    return [known.get(file) or next(texts) for file in locations]


def listed_versions(locations: Iterable[str]) -> dict[str, str]:
    """The versions that can be had by the thousand, without a request for each file."""
    return OBJECTS.listed_versions([file for file in locations if file.startswith(SCHEMES)])


def version_of(location: str) -> str:
    return versions_of([location])[0]


def version_after(error: Exception) -> str:
    if type(error) is CosalError:  # such as a URL that no library here can open
        raise error
    # Such a file may yet be read. Its version must equal no other, or a change would be missed.
    return f"unchecked-{secrets.token_hex(8)}" if may_pass(error) else UNKNOWN_VERSION

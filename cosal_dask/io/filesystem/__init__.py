"""Files by path or by URL. Nothing outside this package needs to tell the two apart."""

import os
import secrets
from collections.abc import Iterable, Sequence

from cosal_dask.errors import CosalError
from cosal_dask.io.filesystem.base import FileSystem
from cosal_dask.io.filesystem.local import LocalFileSystem
from cosal_dask.io.filesystem.remote import RemoteFileSystem
from cosal_dask.io.retry import may_pass
from cosal_dask.io.urls import is_url

LOCAL, REMOTE = LocalFileSystem(), RemoteFileSystem()
UNKNOWN_VERSION = "unknown"  # of a file that is missing or forbidden; reading it gives the cause


def of(location: str) -> FileSystem:
    return REMOTE if is_url(location) else LOCAL


def slowest(locations: Iterable[str]) -> FileSystem:
    """The one whose threads and retries suit a mix of locations."""
    return REMOTE if any(map(is_url, locations)) else LOCAL


def absolute(location: str | os.PathLike[str]) -> str:
    """A path or URL as people give it, in a form that means the same in any process."""
    text = os.fspath(location).removeprefix("file://")
    return of(text).absolute(text)


def versions_of(locations: Sequence[str]) -> list[str]:
    """For each file, a text that changes when its contents do."""
    system = slowest(locations)
    found = system.retry.each(lambda file: of(file).version(file), locations, system.threads)
    return [text if isinstance(text, str) else version_after(text) for text in found]


def version_of(location: str) -> str:
    return versions_of([location])[0]


def version_after(error: Exception) -> str:
    if type(error) is CosalError:  # such as a URL that no library here can open
        raise error
    # Such a file may yet be read. Its version must equal no other, or a change would be missed.
    return f"unchecked-{secrets.token_hex(8)}" if may_pass(error) else UNKNOWN_VERSION

"""What a file system can do. Locations are whole paths or URLs, and folders end with a slash."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO

from cosal_dask.errors import UndecodableError
from cosal_dask.io.retry import Retry

MAX_FILE_BYTES = 2**31


@dataclass(slots=True)
class Listing:
    """What one folder holds, by name."""

    versions: dict[str, str | None] = field(default_factory=dict)  # of the wanted files, if known
    others: list[str] = field(default_factory=list)  # the other files
    folders: dict[str, str | None] = field(default_factory=dict)  # each with its target, if a link
    errors: dict[str, OSError] = field(default_factory=dict)


def check_file_size(size: int | None) -> None:
    if size and size > MAX_FILE_BYTES:
        raise UndecodableError(f"larger than the limit of {MAX_FILE_BYTES >> 30} GiB")


class FileSystem(ABC):
    """Each method makes one attempt. Callers choose how long to `retry`."""

    threads: int  # how many requests are worth making at once
    retry: Retry  # for a source's files
    outage: tuple[float, ...]  # the waits with which a store's requests sit one out

    @abstractmethod
    def absolute(self, location: str) -> str: ...

    @abstractmethod
    def real_folder(self, location: str) -> str:
        """One spelling for a folder, whatever links lead to it."""

    @abstractmethod
    def is_folder(self, location: str) -> bool | None:
        """None if nothing is there."""

    @abstractmethod
    def version(self, location: str) -> str: ...

    @abstractmethod
    def scan(self, folder: str, is_wanted: Callable[[str], bool]) -> Listing: ...

    def files_under(self, folder: str) -> Iterator[str]:
        """The relative path of each file, found as they are asked for."""
        waiting = [""]
        while waiting:
            prefix = waiting.pop()
            try:
                found = self.scan(f"{folder.rstrip('/')}/{prefix}", lambda _: False)
            except OSError:
                if prefix:  # such as another user's folder
                    continue
                raise
            yield from (prefix + name for name in found.others)
            waiting += [f"{prefix}{name}/" for name, target in found.folders.items() if not target]

    @abstractmethod
    def open(self, location: str) -> IO[bytes]:
        """For reading here and there."""

    @abstractmethod
    def fetch(self, location: str) -> bytes:
        """A whole file of a user's, unless it is too large."""

    @abstractmethod
    def read(self, location: str, start: int = 0, stop: int | None = None) -> bytes:
        """A range of bytes; a negative `start` counts from the end."""

    @abstractmethod
    def write(self, contents: Mapping[str, bytes], durable: bool = True) -> None:
        """Write whole files. A reader sees the old contents or the new."""

    @abstractmethod
    def create(self, location: str, content: bytes) -> None:
        """Write a file, or raise `FileExistsError` if another process was first."""

    @abstractmethod
    def remove(self, folder: str) -> None: ...

    @abstractmethod
    def delete(self, locations: Sequence[str]) -> None:
        """Some files, which need not exist."""

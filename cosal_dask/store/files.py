"""A store's files, by relative path. Requests sit out an outage, and failures name the store."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TypeVar

from cosal_dask.errors import CosalError
from cosal_dask.host.threads import thread_each
from cosal_dask.io import filesystem
from cosal_dask.io.retry import Retry
from cosal_dask.io.urls import describe_error, redact

T = TypeVar("T")
R = TypeVar("R")

_REMOVING_THREADS = 8


class StorageError(CosalError):
    """The store cannot be reached or written, as when its disk is full."""


class Files:
    """`location` reopens these files in another process; `name` is the same without secrets."""

    def __init__(self, location: str | os.PathLike[str], noun: str = "store") -> None:
        self._noun = noun
        self.location = filesystem.absolute(location).rstrip("/")
        self.system = filesystem.of(self.location)
        self._retry = Retry(self.system.outage)

    @cached_property
    def name(self) -> str:
        return redact(self.location)

    @contextmanager
    def impatient(self) -> Iterator[None]:
        """Do not sit out an outage."""
        self._retry.waits = ()
        try:
            yield
        finally:
            self._retry.waits = self.system.outage

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        whole, missing = f"{self.location}/{path}", (FileNotFoundError, NotADirectoryError)
        return self._request("read", lambda: self.system.read(whole, start, stop), missing)

    def write(self, contents: Mapping[str, bytes], durable: bool = True) -> None:
        located = {f"{self.location}/{path}": content for path, content in contents.items()}
        self._request("write to", lambda: self.system.write(located, durable))

    def create(self, path: str, content: bytes) -> None:
        whole = f"{self.location}/{path}"
        self._request("write to", lambda: self.system.create(whole, content), (FileExistsError,))

    def names(self, folder: str) -> list[str]:
        """What a folder holds; nothing if it is missing."""
        whole, missing = f"{self.location}/{folder}", (FileNotFoundError,)
        try:
            found = self._request("list", lambda: self.system.scan(whole, lambda _: False), missing)
        except FileNotFoundError:
            return []
        return [*found.folders, *found.others, *found.errors]

    def all_names(self) -> list[str]:
        """The relative path of every file."""
        missing = (FileNotFoundError,)
        with suppress(*missing):
            return self._request(
                "list", lambda: list(self.system.files_under(self.location)), missing
            )
        return []

    def delete(self, paths: Iterable[str]) -> None:
        located = [f"{self.location}/{path}" for path in paths]
        self._request("delete from", lambda: self.system.delete(located))

    def remove(self, *folders: str) -> None:
        def remove(folder: str) -> None:
            self._request("delete from", lambda: self.system.remove(f"{self.location}/{folder}"))

        thread_each(remove, folders, _REMOVING_THREADS)

    def each(self, function: Callable[[T], R], values: Iterable[T]) -> list[R]:
        """Apply a function that makes requests, several at a time where that helps."""
        try:
            return thread_each(function, list(values), self.system.threads)
        except KeyboardInterrupt:
            self._retry.waits = ()  # or its threads would outlast the program
            raise

    def _request(
        self, action: str, request: Callable[[], R], expected: tuple[type[Exception], ...] = ()
    ) -> R:
        try:
            return self._retry(request)
        except Exception as error:  # each storage library has its own kinds
            if isinstance(error, (*expected, CosalError, MemoryError)):
                raise
            cause = describe_error(error)
            raise StorageError(f"cannot {action} the {self._noun} {self.name}: {cause}") from None

"""A store's files, in a local folder or on object storage. Paths are relative, with `/`."""

import os
import shutil
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from cosal_dask.collection import urls
from cosal_dask.errors import CosalError

T = TypeVar("T")
R = TypeVar("R")

OUTAGE_SECONDS = 120  # how long object storage may be down before a request fails
_LOCK_SECONDS = 60
_WAITING_THREADS = 8


class StorageError(CosalError):
    """The store cannot be reached or written, as when its disk is full."""


class Files(ABC):
    """`location` reopens these files in another process; `name` is the same without secrets."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.name = urls.redact(location)
        self._patience: float = OUTAGE_SECONDS

    @contextmanager
    def impatient(self) -> Iterator[None]:
        """Do not sit out an outage."""
        self._patience = 0
        try:
            yield
        finally:
            self._patience = OUTAGE_SECONDS

    @abstractmethod
    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        """A range of bytes; a negative `start` counts from the end."""

    @abstractmethod
    def write(self, contents: Mapping[str, bytes], durable: bool = True) -> None:
        """Write whole files. A reader sees the old contents or the new."""

    @abstractmethod
    def create(self, path: str, content: bytes) -> None:
        """Write a file, or raise `FileExistsError` if another process was first."""

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """What a folder holds; nothing if it is missing."""

    @abstractmethod
    def remove(self, folder: str) -> None: ...

    def remove_all(self, folders: Iterable[str]) -> None:
        with ThreadPoolExecutor(_WAITING_THREADS) as pool:
            list(pool.map(self.remove, folders))

    def each(self, function: Callable[[T], R], values: Iterable[T]) -> list[R]:
        """Apply a function that makes requests, several at a time where that helps."""
        return [function(value) for value in values]

    def _failure(self, action: str, error: BaseException) -> StorageError:
        return StorageError(f"cannot {action} the store {self.name}: {urls.describe_error(error)}")


def open_files(location: str | os.PathLike[str]) -> Files:
    text = os.fspath(location).removeprefix("file://")
    if urls.is_url(text):
        return RemoteFiles(text.rstrip("/"))
    return LocalFiles(str(Path(text).expanduser().absolute()))


class LocalFiles(Files):
    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        with open(f"{self.location}/{path}", "rb") as file:  # noqa: PTH123 (pathlib is slower)
            file.seek(start if start >= 0 else max(file.seek(0, os.SEEK_END) + start, 0))
            return file.read(-1 if stop is None else stop - start)

    def write(self, contents: Mapping[str, bytes], durable: bool = True) -> None:
        self._place(contents, os.replace, durable)

    def create(self, path: str, content: bytes) -> None:
        self._place({path: content}, _link, durable=True)

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(Path(self.location, folder))  # noqa: PTH208
        except FileNotFoundError:
            return []
        except OSError as error:
            raise self._failure("list", error) from error

    def remove(self, folder: str) -> None:
        shutil.rmtree(Path(self.location, folder), ignore_errors=True)

    def _place(
        self, contents: Mapping[str, bytes], move: Callable[[Path, Path], None], durable: bool
    ) -> None:
        suffix = f".{uuid.uuid4().hex[:12]}.partial"
        drafts = {path: Path(self.location, path + suffix) for path in contents}
        try:
            for path, draft in drafts.items():
                draft.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(contents[path])
            if durable and len(drafts) > 1:
                # Flushes that wait together share one commit of the file system's journal.
                with ThreadPoolExecutor(_WAITING_THREADS) as pool:
                    list(pool.map(_flush, drafts.values()))
            elif durable:
                list(map(_flush, drafts.values()))
            for path, draft in drafts.items():
                move(draft, Path(self.location, path))
        except OSError as error:
            for draft in drafts.values():
                with suppress(OSError):
                    draft.unlink()
            if isinstance(error, FileExistsError) and move is _link:
                raise
            raise self._failure("write to", error) from error


def _flush(path: Path) -> None:
    with path.open("r+b", buffering=0) as file:
        os.fsync(file)


def _link(draft: Path, target: Path) -> None:
    try:
        target.hardlink_to(draft)
        draft.unlink()
    except OSError:
        _rename_exclusively(draft, target)  # exFAT and some network shares have no hard links


def _rename_exclusively(draft: Path, target: Path) -> None:
    """Only one process can make a folder. One that died with its lock is passed over in time."""
    for number in count():
        lock = target.with_name(f"{target.name}.{number}.partial")
        try:
            lock.mkdir()
            break
        except FileExistsError:
            with suppress(FileNotFoundError):
                if time.time() - lock.stat().st_mtime > _LOCK_SECONDS:
                    continue
            raise
    try:
        if target.exists():
            raise FileExistsError(target)
        draft.rename(target)
    finally:
        lock.rmdir()


class RemoteFiles(Files):
    def __init__(self, location: str) -> None:
        super().__init__(location)
        self._system, self._root = urls.file_system(location)

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        return bytes(self._request("read", "cat_file", path, start=start or None, end=stop))

    def write(self, contents: Mapping[str, bytes], durable: bool = True) -> None:
        self.each(lambda path: self._put(path, contents[path], "overwrite"), contents)

    def create(self, path: str, content: bytes) -> None:
        try:
            self._put(path, content, "create")
        except FileExistsError:
            # A request that was repeated after a lost reply finds its own file.
            if self.read(path) != content:
                raise

    def names(self, folder: str) -> list[str]:
        try:
            found = self._request("list", "ls", folder, detail=False)
        except FileNotFoundError:
            return []
        own = f"{self._root}/{folder}".rstrip("/")
        return [path.rstrip("/").rpartition("/")[2] for path in found if path.rstrip("/") != own]

    def remove(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            self._request("delete from", "rm", folder, recursive=True)

    def each(self, function: Callable[[T], R], values: Iterable[T]) -> list[R]:
        with ThreadPoolExecutor(urls.REMOTE_THREADS) as pool:
            try:
                return list(pool.map(function, values))
            except KeyboardInterrupt:
                self._patience = 0  # the pool waits for its requests
                raise

    def _put(self, path: str, content: bytes, mode: str) -> None:
        try:
            self._request("write to", "pipe_file", path, content, mode=mode)
        except FileNotFoundError as error:
            raise StorageError(f"cannot write to the store {self.name}: no such bucket") from error

    def _request(self, action: str, method: str, path: str, *args: Any, **options: Any) -> Any:
        began, wait = time.monotonic(), 0.25
        while True:
            try:
                return getattr(self._system, method)(f"{self._root}/{path}", *args, **options)
            except (FileNotFoundError, FileExistsError):
                raise
            except Exception as error:  # each storage library has its own kinds
                if _is_lasting(error) or time.monotonic() > began + self._patience:
                    raise self._failure(action, error) from None
            time.sleep(wait)
            wait = min(2 * wait, 4)


def _is_lasting(error: Exception) -> bool:
    kind = type(error).__name__
    bad_range = "range is not satisfiable" in str(error)
    is_ours = "Credentials" in kind or "Validation" in kind
    return isinstance(error, PermissionError) or is_ours or bad_range

"""Files on a disk. Hot paths use `os`: pathlib would double their cost."""
# ruff: noqa: PTH116, PTH123

import errno
import os
import secrets
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO

from cosal_dask.errors import UndecodableError
from cosal_dask.host.threads import thread_each
from cosal_dask.io.filesystem.base import FileSystem, Listing, check_file_size
from cosal_dask.io.retry import Retry

_LOCK_SECONDS = 60
_FLUSHING_THREADS = 8


class LocalFileSystem(FileSystem):
    threads, retry, outage = 1, Retry((0.05, 0.2)), ()

    def absolute(self, location: str) -> str:
        return os.path.abspath(os.path.expanduser(location))  # noqa: PTH100, PTH111 (keeps links)

    def real_folder(self, location: str) -> str:
        return Path(os.path.realpath(location)).as_posix().rstrip("/") + "/"

    def is_folder(self, location: str) -> bool | None:
        return Path(location).is_dir() if Path(location).exists() else None

    def version(self, location: str) -> str:
        return _version(os.stat(location))

    def scan(self, folder: str, is_wanted: Callable[[str], bool]) -> Listing:
        found = Listing()
        with os.scandir(folder) as entries:
            for entry in entries:
                name, wanted = entry.name, is_wanted(entry.name)
                try:
                    if entry.is_dir():
                        is_link = entry.is_symlink()
                        found.folders[name] = self.real_folder(entry.path) if is_link else None
                    elif wanted:
                        found.versions[name] = _version(entry.stat())
                    elif not entry.is_symlink() or entry.stat():
                        found.others.append(name)
                except OSError as error:
                    if wanted:
                        found.versions[name] = None
                    elif error.errno != errno.ELOOP:
                        found.errors[name] = error  # a dead link may stand for a whole volume
        return found

    def open(self, location: str) -> IO[bytes]:
        if not _size_of_file(location):
            raise UndecodableError("empty file")
        return open(location, "rb")

    def fetch(self, location: str) -> bytes:
        check_file_size(_size_of_file(location))
        with open(location, "rb", buffering=0) as file:
            return file.read()

    def read(self, location: str, start: int = 0, stop: int | None = None) -> bytes:
        with open(location, "rb") as file:
            file.seek(start if start >= 0 else max(file.seek(0, os.SEEK_END) + start, 0))
            return file.read(-1 if stop is None else stop - start)

    def write(self, contents: Mapping[str, bytes], durable: bool = True) -> None:
        self._write(contents, os.replace, durable)

    def create(self, location: str, content: bytes) -> None:
        self._write({location: content}, _link, durable=True)

    def remove(self, folder: str) -> None:
        shutil.rmtree(folder, ignore_errors=True)

    def delete(self, locations: Sequence[str]) -> None:
        for location in locations:
            Path(location).unlink(missing_ok=True)

    def _write(
        self, contents: Mapping[str, bytes], move: Callable[[Path, Path], None], durable: bool
    ) -> None:
        with drafts_of(list(map(Path, contents)), move) as drafts:
            for draft, content in zip(drafts, contents.values(), strict=True):
                draft.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(content)
            # Flushes that wait together share one commit of the file system's journal.
            thread_each(_flush, drafts if durable else [], _FLUSHING_THREADS)


@contextmanager
def drafts_of(
    paths: Sequence[Path], move: Callable[[Path, Path], None] = os.replace
) -> Iterator[list[Path]]:
    """Hidden files to write, which take the places of `paths` once all are complete."""
    drafts = [path.with_name(f".{secrets.token_hex(8)}.partial") for path in paths]
    try:
        yield drafts
        for draft, path in zip(drafts, paths, strict=True):
            move(draft, path)
    except BaseException:
        for draft in drafts:
            with suppress(OSError):
                draft.unlink()
        raise


def _version(status: os.stat_result) -> str:
    return f"{status.st_size}-{status.st_mtime_ns}"


def _size_of_file(location: str) -> int:
    """Opening a pipe would wait for ever."""
    if not stat.S_ISREG((status := os.stat(location)).st_mode):
        raise UndecodableError("not a file")
    return status.st_size


def _flush(path: Path) -> None:
    with path.open("r+b", buffering=0) as file:
        os.fsync(file)


def _link(draft: Path, target: Path) -> None:
    try:
        target.hardlink_to(draft)
    except OSError:
        _rename_exclusively(draft, target)  # exFAT and some network shares have no hard links
    draft.unlink(missing_ok=True)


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

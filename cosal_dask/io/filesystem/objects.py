"""Files on object storage, through obstore, which costs a tenth of what fsspec does a request."""

import io
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, groupby
from typing import IO, Any

from cosal_dask.errors import CosalError
from cosal_dask.host.threads import thread_each
from cosal_dask.io.filesystem import buckets
from cosal_dask.io.filesystem.base import Listing, check_file_size
from cosal_dask.io.filesystem.remote import BLOCK_BYTES, RemoteFileSystem

_PAGE = 1000  # names in one reply
_WORTH_LISTING = 16  # of the wanted files on a page; with fewer, each is asked about
_STRETCH = 8192  # wanted files for one thread to list


class ObjectStorage(RemoteFileSystem):
    threads = 32

    def absolute(self, location: str) -> str:
        buckets.reconnect_if_settings_changed()  # every job, and every task, begins here
        return location

    def is_folder(self, location: str) -> bool | None:
        buckets.bucket_and_key(location)  # fails now if it cannot be opened
        return True

    def version(self, location: str) -> str:
        with _requesting(location) as (bucket, key):
            return _version(bucket.head(key))

    def listed_versions(self, locations: Sequence[str]) -> dict[str, str]:
        by_bucket = groupby(sorted(set(locations)), lambda url: url.split("/", 3)[:3])
        stretches = [
            urls[start : start + _STRETCH]
            for urls in (list(own) for _, own in by_bucket)
            for start in range(0, len(urls), _STRETCH)
        ]
        return dict(chain.from_iterable(thread_each(self._list_among, stretches, self.threads)))

    def _list_among(self, urls: list[str]) -> list[tuple[str, str]]:
        """Page by page, from the next wanted file on, for as long as that beats asking for each."""
        root = "/".join(urls[0].split("/", 3)[:3]) + "/"
        keys, found, place = [url.removeprefix(root) for url in urls], list[tuple[str, str]](), 0
        pairs = zip(keys[0].split("/")[:-1], keys[-1].split("/")[:-1], strict=False)
        prefix = ""
        for first, last in pairs:
            if first != last:
                break
            prefix += f"{first}/"

        def page_after(offset: str) -> dict[str, str]:
            with _requesting(root) as (bucket, _):
                pages = bucket.list(prefix, offset=offset.rstrip("/") or None, chunk_size=_PAGE)
                return {entry["path"]: _version(entry) for entry in next(pages, ())}

        # Permission to list is often not given, and the caller asks about what is left.
        with suppress(OSError, ValueError):
            offset = ""
            while len(keys) - place >= _WORTH_LISTING:
                offset = max(offset, keys[place][:-1])
                if not (page := self.retry(lambda: page_after(offset))):  # noqa: B023
                    break
                end = bisect_right(keys, offset := max(page), place)
                found += [(root + key, page[key]) for key in keys[place:end] if key in page]
                place = end if end - place >= _WORTH_LISTING else end + 4 * _WORTH_LISTING
        return found

    def scan(self, folder: str, is_wanted: Callable[[str], bool]) -> Listing:
        with _requesting(folder) as (bucket, key):
            reply, found = bucket.list_with_delimiter(key), Listing()
        found.folders = {path.rpartition("/")[2]: None for path in reply["common_prefixes"]}
        for entry in reply["objects"]:
            if entry["path"] == key.rstrip("/"):  # some tools write an object for the folder itself
                continue
            if is_wanted(name := entry["path"].rpartition("/")[2]):
                found.versions[name] = _version(entry)
            else:
                found.others.append(name)
        return found

    def files_under(self, folder: str) -> Iterator[str]:
        with _requesting(folder) as (bucket, key):
            start = len(key.rstrip("/")) + bool(key)
            for entry in chain.from_iterable(bucket.list(key, chunk_size=_PAGE)):
                if name := entry["path"][start:]:
                    yield name

    def open(self, location: str) -> IO[bytes]:
        with _requesting(location) as (bucket, key):
            size = bucket.head(key)["size"]
        return io.BufferedReader(_Ranges(self, location, size), BLOCK_BYTES)

    def fetch(self, location: str) -> bytes:
        with _requesting(location) as (bucket, key):
            reply = bucket.get(key)
            check_file_size(reply.meta["size"])
            return bytes(reply.bytes())

    def read(self, location: str, start: int = 0, stop: int | None = None) -> bytes:
        with _requesting(location) as (bucket, key):
            if start < 0 and location.startswith("az://"):  # which cannot count from the end
                start = max(bucket.head(key)["size"] + start, 0)
            if stop is not None and stop <= start:
                return b""
            rest = {"suffix": -start} if start < 0 else {"offset": start}
            options = {"range": rest if stop is None else (start, stop)} if start or stop else {}
            try:
                return bytes(bucket.get(key, options=options).bytes())
            except _generic_error():
                if options and bucket.head(key)["size"] <= max(start, 0):
                    return b""  # as a file on a disk gives
                raise

    def write(self, contents: Mapping[str, bytes], durable: bool = True) -> None:
        thread_each(lambda url: self._put(url, contents[url]), list(contents), self.threads)

    def _put(self, url: str, content: bytes, mode: str = "overwrite") -> None:
        try:
            with _requesting(url) as (bucket, key):
                bucket.put(key, content, mode=mode, use_multipart=len(content) > 2**28)
        except FileNotFoundError:
            raise ValueError("no such bucket") from None

    def remove(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            self.delete([f"{folder.rstrip('/')}/{name}" for name in self.files_under(folder)])

    def delete(self, locations: Sequence[str]) -> None:
        def delete(location: str) -> None:
            with suppress(FileNotFoundError), _requesting(location) as (bucket, key):
                bucket.delete(key)

        thread_each(delete, locations, self.threads)


class _Ranges(io.RawIOBase):
    def __init__(self, system: ObjectStorage, location: str, size: int) -> None:
        self._system, self._location, self._size, self._place = system, location, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._place = max(offset + (0, self._place, self._size)[whence], 0)
        return self._place

    def readinto(self, buffer: Any) -> int:
        span = self._place, min(self._place + len(buffer), self._size)
        content = self._system.retry(lambda: self._system.read(self._location, *span))
        buffer[: len(content)] = content
        self._place += len(content)
        return len(content)


def _generic_error() -> type[Exception]:
    from obstore.exceptions import GenericError

    return GenericError


@contextmanager
def _requesting(url: str) -> Iterator[tuple[Any, str]]:
    """The bucket and the key. Failures become those of a disk, told apart by their status."""
    found = buckets.bucket_and_key(url)
    try:
        yield found
    except CosalError:
        raise
    except Exception as error:
        from obstore import exceptions as kinds

        if isinstance(error, kinds.AlreadyExistsError | kinds.PreconditionError):
            raise FileExistsError from None
        if isinstance(error, kinds.PermissionDeniedError | kinds.UnauthenticatedError):
            raise PermissionError("Access Denied") from None
        if isinstance(error, kinds.InvalidPathError | kinds.NotSupportedError):
            raise ValueError(buckets.first_line(error)) from None
        if isinstance(error, kinds.BaseError):
            raise OSError(buckets.first_line(error)) from None
        raise


def _version(entry: Mapping[str, Any]) -> str:
    tag = (entry["e_tag"] or "").strip('"') or entry["last_modified"]
    return f"{entry['size']}-{tag}"

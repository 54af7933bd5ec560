"""Files by URL, through fsspec: on the web, in an archive, or wherever else it reaches."""

import io
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO, Any
from urllib.parse import quote

from cosal_dask.errors import CosalError, UndecodableError
from cosal_dask.host.threads import thread_each
from cosal_dask.io.filesystem.base import FileSystem, Listing, check_file_size
from cosal_dask.io.retry import Retry
from cosal_dask.io.urls import describe_error, redact

MAX_UNSIZED_BYTES = 2**28  # of a body whose length the server does not state, and may never end
_TIMEOUT_SECONDS = 120
BLOCK_BYTES = 2**21
_WEB = ("http://", "https://")
_S3_WITHOUT_BUCKET = re.compile(r"(?:^|::)s3a?://(?![\w.-]+(?:/|$)|arn:)")
_VERSION_FIELDS = (
    *("ETag", "etag", "mtime", "LastModified", "Last-Modified", "updated", "created"),
    *("CRC", "Content-MD5", "Digest", "modify", "modificationTime"),  # zip, HTTP, FTP, HDFS
)


class RemoteFileSystem(FileSystem):
    threads, retry, outage = 16, Retry((0.5, 2.0, 6.0)), (0.25, 0.5, 1, 2, *[4] * 29)

    def absolute(self, location: str) -> str:
        return location

    def real_folder(self, location: str) -> str:
        return location.rstrip("/") + "/"

    def is_folder(self, location: str) -> bool | None:
        """Whether it can be listed. Object storage has any prefix, and the web has none."""
        resolve(location)  # fails now if the storage's library is missing
        return not location.startswith(_WEB)

    def version(self, location: str) -> str:
        system, path = resolve(location)
        return _version(system.info(path))

    def scan(self, folder: str, is_wanted: Callable[[str], bool]) -> Listing:
        (system, path), found = resolve(folder), Listing()
        for info in system.ls(path, detail=True):
            name = (full_name := info["name"].rstrip("/")).rpartition("/")[2]
            if full_name == path.rstrip("/"):  # some tools write an object for the folder itself
                continue
            if info["type"] == "directory":
                found.folders[name] = None
            elif is_wanted(name):
                found.versions[name] = _version(info)
            else:
                found.others.append(name)
        return found

    def open(self, location: str) -> IO[bytes]:
        system, path = resolve(location)
        file: IO[bytes] = system.open(path, "rb", block_size=BLOCK_BYTES)
        return file

    def fetch(self, location: str) -> bytes:
        system, path = resolve(location)
        if location.startswith(_WEB):
            return _download(system, path)
        if system.async_impl:
            return bytes(system.cat_file(path, timeout=_TIMEOUT_SECONDS))
        check_file_size(system.size(path))  # a small archive can hold a huge member
        return bytes(system.cat_file(path))

    def read(self, location: str, start: int = 0, stop: int | None = None) -> bytes:
        system, path = resolve(location)
        return bytes(system.cat_file(path, start=start or None, end=stop))

    def write(self, contents: Mapping[str, bytes], durable: bool = True) -> None:
        thread_each(lambda url: self._put(url, contents[url]), list(contents), self.threads)

    def create(self, location: str, content: bytes) -> None:
        try:
            self._put(location, content, "create")
        except FileExistsError:
            # A request that was repeated after a lost reply finds its own file.
            if self.read(location) != content:
                raise

    def remove(self, folder: str) -> None:
        system, path = resolve(folder)
        with suppress(FileNotFoundError):
            system.rm(path, recursive=True)

    def delete(self, locations: Sequence[str]) -> None:
        for location in locations:
            self.remove(location)

    def _put(self, url: str, content: bytes, mode: str = "overwrite") -> None:
        system, path = resolve(url)
        system.pipe_file(path, content, mode=mode)


def resolve(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path in it."""
    import fsspec

    # The S3 library would quote a key and its secret as a bucket's name.
    if _S3_WITHOUT_BUCKET.search(url):
        raise CosalError("an s3:// URL starts with a bucket's name; keys go in the environment")
    options: dict[str, Any] = {"use_listings_cache": False}
    if url.startswith(_WEB):
        # A signature covers the URL as written, so its escapes must go out untouched.
        url = quote(url, safe="%/:?#&=@+,;!$'()*[]~")
        options |= {"encoded": True, "client_kwargs": {"trust_env": True}}  # for proxies
    try:
        system, path = fsspec.core.url_to_fs(url, **options)
    except (ImportError, ValueError) as error:
        hint = "; install cosal-dask[s3]" if "s3://" in url else ""
        raise CosalError(f"cannot open {redact(url)}: {describe_error(error)}{hint}") from None
    return system, path


def _version(info: Mapping[str, Any]) -> str:
    version = next((info[name] for name in _VERSION_FIELDS if info.get(name)), "")
    return f"{info.get('size')}-{version}"


def _download(system: Any, path: str) -> bytes:
    from fsspec.callbacks import Callback

    def check(size: int | None, received: int) -> None:
        check_file_size(size)
        if received > max(size or 0, MAX_UNSIZED_BYTES):
            raise UndecodableError(
                f"larger than the limit of {MAX_UNSIZED_BYTES >> 20} MiB "
                "for a download of unstated length"
            )

    with io.BytesIO() as body:
        progress = Callback(hooks={"check": check})
        system.get_file(path, body, callback=progress, timeout=_TIMEOUT_SECONDS)
        return body.getvalue()

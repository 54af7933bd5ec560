"""Reaching files by path or URL, and naming them without their secrets."""

import errno
import hashlib
import io
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

from cosal_dask.errors import CosalError

T = TypeVar("T")

REMOTE_THREADS = 16
REMOTE_RETRY_WAITS = (0.5, 2.0, 6.0)
MAX_FILE_BYTES = 2**31
MAX_UNSIZED_BYTES = 2**28  # of a body whose length the server does not state, and may never end
_TIMEOUT_SECONDS = 120
_LASTING_ERRNOS = (errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)

_URL = re.compile(r"(?:\w+::)*[a-zA-Z][\w+.-]+://")
_USER_AND_PASSWORD = re.compile(
    r"(?<=://)(?<!zip://)(?<!tar://)(?:[^/?\s]*|[^/:?@\s]+:(?!\d+/)[^?@\s]*)@"
)
_S3_WITHOUT_BUCKET = re.compile(r"(?:^|::)s3a?://(?![\w.-]+(?:/|$)|arn:)")
_QUERY_IN_TEXT = re.compile(r"(?<=\S)\?\S+")
# Java and PHP servers put a secret after a semicolon in the path, and ASP.NET in a folder's place.
_SECRET_IN_PATH = re.compile(
    r"(?:;|%3B)((?:[\w-]*(?:sess\w{0,20}|token|auth|key|secret|password|sig|signature)|sid|cfid)"
    r"(?:=|%3D)[^;/?#\s]*)"
    r"|/(\((?:[A-Z]\([\w-]+\))+\))(?=/)",
    re.IGNORECASE,
)
# These say who is asking. A plain `token` is not among them: it may as well name the file.
_LOGIN = re.compile(r"access_token=|j?session_?id[=%]|phpsessid[=%]|\(", re.IGNORECASE)
# What a signature adds to a URL, anew each time. Short names such as `si` and `policy` count only
# beside those that mark the scheme.
_S3_OR_GOOGLE = r"x-amz-[\w-]+|x-goog-[\w-]+"
_OLDER_OR_CDN = r"signature|expires|policy|awsaccesskeyid|googleaccessid|key-pair-id|keyname"
_AZURE = r"sig|s[eiprstv]|sip|spr|srt|sk(?:oid|tid|[tesv])"
_VERSION_FIELDS = (
    *("ETag", "etag", "mtime", "LastModified", "Last-Modified", "updated", "created"),
    *("CRC", "Content-MD5", "Digest", "modify", "modificationTime"),  # zip, HTTP, FTP, HDFS
)


def is_url(location: str) -> bool:
    return "://" in location and _URL.match(location) is not None


def _split(url: str) -> tuple[str, list[str]]:
    """A URL's public part, and its parameters. Off the web, `?`, `#` and `;` can be in a name."""
    start = r"[?#]" if url.lower().startswith("http") else r"\?(?=[^/=]*=)"
    public, *query = re.split(start, _USER_AND_PASSWORD.sub("", url), maxsplit=1)
    parameters = list(filter(None, "".join(query).split("&")))
    if re.search("https?://", public, re.IGNORECASE):
        parameters += map("".join, _SECRET_IN_PATH.findall(public))
        public = _SECRET_IN_PATH.sub("", public)
    return public, parameters


def _unsigned(parameters: list[str]) -> list[str]:
    names = [parameter.partition("=")[0].lower() for parameter in parameters]
    added = _S3_OR_GOOGLE
    if "signature" in names and ("expires" in names or "policy" in names):
        added += f"|{_OLDER_OR_CDN}"
    if "sig" in names and ("sv" in names or "se" in names):
        added += f"|{_AZURE}"
    return [p for p, name in zip(parameters, names, strict=True) if not re.fullmatch(added, name)]


def redact(location: str) -> str:
    """A path as it is; a URL without its user, password, session, query and fragment."""
    return _split(location)[0] if is_url(location) else location


def url_id(url: str) -> str:
    """An id that holds no secret, survives signing anew, and tells `?n=1` from `?n=2`."""
    public, parameters = _split(url)
    kept = [p for p in _unsigned(parameters) if not _LOGIN.match(p)]
    return f"{public}~{_digest(kept)[:12]}" if kept else public


def id_with_login(url: str) -> str:
    """A longer id, for URLs that share `url_id`: two users can get two files from one address."""
    public, parameters = _split(url)
    users = [found.partition(":")[0] for found in _USER_AND_PASSWORD.findall(url)]
    return f"{public}~{_digest([*users, *_unsigned(parameters)])[:32]}"


def _digest(parameters: list[str]) -> str:
    return hashlib.sha256("&".join(parameters).encode()).hexdigest()


def _root_cause(error: BaseException) -> BaseException:
    """fsspec reports any HTTP failure as a missing file, with the real one as its cause."""
    cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
    is_http = isinstance(cause, TimeoutError) or type(cause).__module__.startswith("aiohttp")
    return cause if cause and is_http else error


def may_pass(error: BaseException) -> bool:
    """Whether the same request might succeed in a moment."""
    error = _root_cause(error)
    if hasattr(error, "request_info") and hasattr(error, "status"):
        return bool(error.status in (408, 425, 429) or error.status >= 500)
    is_lasting = isinstance(error, FileNotFoundError | PermissionError | ValueError | CosalError)
    return not is_lasting and getattr(error, "errno", None) not in _LASTING_ERRNOS


def describe_error(error: BaseException) -> str:
    """An exception in a few words, with no secret of any URL that it quotes."""
    error = _root_cause(error)
    if isinstance(error, FileNotFoundError):
        return "no such file"
    if hasattr(error, "request_info") and hasattr(error, "status"):
        return f"HTTP {error.status} {getattr(error, 'message', '')}".strip()
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return _SECRET_IN_PATH.sub("", _QUERY_IN_TEXT.sub("", _USER_AND_PASSWORD.sub("", text)))


def file_system(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path in it."""
    import fsspec

    # The S3 library would quote a key and its secret as a bucket's name.
    if _S3_WITHOUT_BUCKET.search(url):
        raise CosalError("an s3:// URL starts with a bucket's name; keys go in the environment")
    options: dict[str, Any] = {"use_listings_cache": False}
    if url.startswith(("http://", "https://")):
        # A signature covers the URL as written, so its escapes must go out untouched.
        url = quote(url, safe="%/:?#&=@+,;!$'()*[]~")
        options["encoded"] = True
    try:
        system, path = fsspec.core.url_to_fs(url, **options)
    except (ImportError, ValueError) as error:
        hint = "; install cosal-dask[s3]" if url.startswith("s3://") else ""
        raise CosalError(f"cannot open {redact(url)}: {describe_error(error)}{hint}") from None
    return system, path


def fetch(url: str) -> bytes:
    system, path = file_system(url)
    if url.startswith(("http://", "https://")):
        return _download(system, path)
    if system.async_impl:
        return bytes(system.cat_file(path, timeout=_TIMEOUT_SECONDS))
    _check_size(system.size(path))  # a small archive can hold a huge member
    return bytes(system.cat_file(path))


def _check_size(size: int | None) -> None:
    if size and size > MAX_FILE_BYTES:
        raise CosalError(f"larger than the limit of {MAX_FILE_BYTES >> 30} GiB")


def _download(system: Any, path: str) -> bytes:
    from fsspec.callbacks import Callback

    def check(size: int | None, received: int) -> None:
        _check_size(size)
        if received > max(size or 0, MAX_UNSIZED_BYTES):
            raise CosalError(
                f"larger than the limit of {MAX_UNSIZED_BYTES >> 20} MiB "
                "for a download of unstated length"
            )

    with io.BytesIO() as body:
        progress = Callback(hooks={"check": check})
        system.get_file(path, body, callback=progress, timeout=_TIMEOUT_SECONDS)
        return body.getvalue()


def remote_stamp(info: Mapping[str, Any]) -> str:
    version = next((info[name] for name in _VERSION_FIELDS if info.get(name)), "")
    return f"{info.get('size')}-{version}"


def patiently(request: Callable[[], T]) -> T:
    """Make a request to remote storage, sitting out an outage of some seconds."""
    for wait in REMOTE_RETRY_WAITS:
        try:
            return request()
        except Exception as error:  # each storage library has its own kinds
            if not may_pass(error):
                raise
            time.sleep(wait)
    return request()

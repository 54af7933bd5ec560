"""Reaching files by path or URL, and naming them without their secrets."""

import hashlib
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

from cosal_dask.errors import CosalError

T = TypeVar("T")

REMOTE_THREADS = 16
REMOTE_RETRY_WAITS = (0.5, 2.0, 6.0)
_TIMEOUT_SECONDS = 120

_URL = re.compile(r"(?:\w+::)*[a-zA-Z][\w+.-]+://")
_USER_AND_PASSWORD = re.compile(r"(?<=://)(?:[^/?\s]*|[^/:?@\s]+:(?!\d+/)[^?@\s]*)@")
_S3_WITHOUT_BUCKET = re.compile(r"(?:^|::)s3a?://(?![\w.-]+(?:/|$)|arn:)")
_QUERY_IN_TEXT = re.compile(r"(?<=\S)\?\S+")
# What S3, Google Cloud Storage, CloudFront and Azure add to a URL, anew at each signing.
_SIGNING_PARAMETER = re.compile(
    r"(x-amz-[\w-]+|x-goog-[\w-]+|awsaccesskeyid|googleaccessid|signature|expires|policy"
    r"|key-pair-id|keyname|token|access_token|sig|s[eiprstv]|sip|spr|srt|sk\w{1,3})=",
    re.IGNORECASE,
)
_VERSION_FIELDS = ("ETag", "etag", "mtime", "LastModified", "Last-Modified", "updated", "created")


def is_url(location: str) -> bool:
    return "://" in location and _URL.match(location) is not None


def _split(url: str) -> tuple[str, str]:
    """A URL's public part, and its query. Off the web, `?` and `#` can be part of a name."""
    start = r"[?#]" if url.lower().startswith("http") else r"\?(?=[^/=]*=)"
    public, *query = re.split(start, _USER_AND_PASSWORD.sub("", url), maxsplit=1)
    return public, "".join(query)


def redact(location: str) -> str:
    """A path as it is; a URL without its user, password, query and fragment."""
    return _split(location)[0] if is_url(location) else location


def url_id(url: str) -> str:
    """An id that holds no secret, survives signing anew, and tells `?n=1` from `?n=2`."""
    public, query = _split(url)
    kept = [p for p in query.split("&") if p and not _SIGNING_PARAMETER.match(p)]
    if not kept:
        return public
    return f"{public}~{hashlib.sha256('&'.join(kept).encode()).hexdigest()[:12]}"


def describe_error(error: BaseException) -> str:
    """An exception in a few words, with no secret of any URL that it quotes."""
    if isinstance(error, FileNotFoundError):
        # fsspec reports any HTTP failure as a missing file, with the real one as its cause.
        cause = error.__cause__
        is_http = cause is not None and type(cause).__module__.startswith("aiohttp")
        return describe_error(cause) if cause and is_http else "no such file"
    if hasattr(error, "request_info") and hasattr(error, "status"):
        return f"HTTP {error.status} {getattr(error, 'message', '')}".strip()
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return _QUERY_IN_TEXT.sub("", _USER_AND_PASSWORD.sub("", text))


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
    options = {"timeout": _TIMEOUT_SECONDS} if system.async_impl else {}
    return bytes(system.cat_file(path, **options))


def remote_stamp(info: Mapping[str, Any]) -> str:
    version = next((info[name] for name in _VERSION_FIELDS if info.get(name)), "")
    return f"{info.get('size')}-{version}"


def patiently(request: Callable[[], T]) -> T:
    """Make a request to remote storage, sitting out an outage of some seconds."""
    for wait in REMOTE_RETRY_WAITS:
        try:
            return request()
        except (FileNotFoundError, PermissionError, CosalError):
            raise
        except Exception:  # each storage library has its own kinds
            time.sleep(wait)
    return request()

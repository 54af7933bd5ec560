"""Naming files, and what went wrong with them, without the secrets that URLs hold."""

import hashlib
import os
import re

_URL = re.compile(r"(?:\w+::)*[a-zA-Z][\w+.-]+://")
_USER_AND_PASSWORD = re.compile(
    r"(?<=://)(?<!zip://)(?<!tar://)(?:[^/?\s]*|[^/:?@\s]+:(?!\d+/)[^?@\s]*)@"
)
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


def printable(name: str) -> str:
    """A file name that is not UTF-8, with its odd bytes spelt as `\\xe9`."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def root_cause(error: BaseException) -> BaseException:
    """fsspec reports any HTTP failure as a missing file, with the real one as its cause."""
    cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
    is_http = isinstance(cause, TimeoutError) or type(cause).__module__.startswith("aiohttp")
    return cause if cause and is_http else error


def http_status(error: BaseException) -> int:
    return getattr(error, "status", 0) if hasattr(error, "request_info") else 0


def describe_error(error: BaseException) -> str:
    """An exception in a few words, with no secret of any URL that it quotes."""
    error = root_cause(error)
    if isinstance(error, FileNotFoundError):
        return "no such file"
    if status := http_status(error):
        return f"HTTP {status} {getattr(error, 'message', '')}".strip()
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return _SECRET_IN_PATH.sub("", _QUERY_IN_TEXT.sub("", _USER_AND_PASSWORD.sub("", text)))

"""Zip files, whose folders are the groups."""

import posixpath
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

from cosal_dask.errors import UndecodableError
from cosal_dask.io.sources.base import ROOT_GROUP
from cosal_dask.io.sources.columns import Columns
from cosal_dask.io.sources.folder import IMAGE_SUFFIXES, is_hidden
from cosal_dask.io.sources.shards.member import Entry, ShardError

# Of what stands before each member: its flags, its method, and the lengths of two fields.
_HEADER = struct.Struct("<6xHH16xHH")
_MOST_EXTRA_BYTES = 2**17


def index(file: IO[bytes], columns: Columns, grouped: bool) -> Iterator[Entry]:
    try:
        members = sorted(zipfile.ZipFile(file).infolist(), key=lambda each: each.header_offset)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
        raise ShardError("it is no zip file, or is cut short") from None
    ends = [*(each.header_offset for each in members[1:]), file.seek(0, 2)]
    for member, end in zip(members, ends, strict=False):
        name = posixpath.normpath(_name(member).replace("\\", "/")).lstrip("/")
        if name.lower().endswith(IMAGE_SUFFIXES) and not (member.is_dir() or is_hidden(name)):
            start, group = member.header_offset, posixpath.dirname(name) or ROOT_GROUP
            stop = min(end, start + member.compress_size + _MOST_EXTRA_BYTES)
            yield Entry(group, name, member.CRC, member.file_size, start, stop, "zip")


def _name(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so."""
    try:
        return (
            member.filename
            if member.flag_bits & 0x800
            else member.filename.encode("cp437").decode()
        )
    except UnicodeError:
        return member.filename


def unpack(content: bytes, entry: Entry, location: str) -> bytes:
    try:
        flags, method, *lengths = _HEADER.unpack_from(content)
        body = content[_HEADER.size + sum(lengths) :]
        if flags & 1 or method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UndecodableError("it is encrypted, or packed by another method than deflate")
        if method == zipfile.ZIP_STORED or not entry.size:
            return body[: entry.size]
        return zlib.decompressobj(-15).decompress(body, entry.size)
    except (zlib.error, struct.error):
        return b""  # which fails the checksum

"""Finding where a Parquet file keeps each value, so that one can be read without its row group.

A group may have one image in each of many row groups, and PyArrow reads those only whole. Snappy,
which most writers use, starts afresh every 64 KiB, so a value's own fragments can be unpacked.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from cosal_dask.io.sources.shards.member import Entry

FRAGMENT = 2**16
_FIXED_BYTES = {1: 0, 2: 0, 3: 1, 7: 8}  # of Thrift's types: true, false, byte and double
_BINARY, _STRUCT = 8, 12


class Place(NamedTuple):
    """As in an `Entry`."""

    start: int
    stop: int
    packing: str = ""
    skip: int = 0
    unpacked: int = 0


class _Page(NamedTuple):
    content: bytes
    start: int  # in the file
    fragments: list[tuple[int, int]] | None  # where each begins: in `content`, and in the file


class Chunk:
    """One column of one row group. Raises `ValueError` if its values cannot be read alone."""

    def __init__(self, raw: bytes, start: int, codec: str) -> None:
        if codec not in ("UNCOMPRESSED", "SNAPPY"):
            raise ValueError(codec)
        try:
            self._pages = list(_pages(raw, start, codec == "SNAPPY"))
        except (IndexError, KeyError, OSError, RecursionError) as error:
            raise ValueError(error) from None
        self._page = self._offset = 0

    def place_of(self, value: bytes) -> Place | None:
        """Values are best asked for in order. A repeated one may be stored only once."""
        opening = len(value).to_bytes(4, "little") + value[:32]
        for number, offset in self._starts():
            content, start, fragments = self._pages[number]
            while (offset := content.find(opening, offset) + 4) > 3:
                if content.startswith(value, offset):
                    self._page, self._offset = number, offset + len(value)
                    if fragments is None:
                        return Place(start + offset, start + self._offset)
                    first = fragments[bisect_right(fragments, (offset, 2**63)) - 1]
                    last = fragments[bisect_left(fragments, (self._offset, 0))]
                    return Place(first[1], last[1], "snappy", offset - first[0], last[0] - first[0])
        return None

    def _starts(self) -> Iterator[tuple[int, int]]:
        yield self._page, self._offset
        count = len(self._pages)
        yield from (((self._page + step) % count, 0) for step in range(1, count + 1))


def unpack(content: bytes, entry: Entry, location: str) -> bytes:
    length, rest = bytearray(), entry.unpacked
    while rest > 127:
        length.append(rest & 127 | 128)
        rest >>= 7
    try:
        whole = pa.decompress(b"".join([length, bytes([rest]), content]), entry.unpacked, "snappy")
    except OSError:
        return b""  # which fails the checksum
    return bytes(whole[entry.skip : entry.skip + entry.size])


def _pages(raw: bytes, start: int, is_packed: bool) -> Iterator[_Page]:
    place = 0
    while place < len(raw):
        header, place = _struct(raw, place)
        size, end = _signed(header[2]), place + _signed(header[3])
        # The second kind of data page has its levels, which are never packed, in front.
        levels = sum(_signed(header[8][field]) for field in (5, 6)) if 8 in header else 0
        body, first = raw[place + levels : end], start + place + levels
        if is_packed and header.get(8, {}).get(7, True) and body:
            content = pa.decompress(body, size - levels, "snappy", asbytes=True)
            yield _Page(content, first, [(a, first + b) for a, b in _fragments(body)])
        else:
            yield _Page(body, first, None)
        place = max(end, place)


def _fragments(body: bytes) -> list[tuple[int, int]]:
    """Where unpacking can begin, as offsets after and before it; and the ends of both."""
    place = _varint(body, 0)[1]
    made, found = 0, [(0, place)]
    while place < len(body):
        if made and not made % FRAGMENT:
            found.append((made, place))
        tag, place = body[place], place + 1
        kind, length = tag & 3, (tag >> 2) + 1
        if kind == 0:
            if (extra := length - 60) > 0:
                length, place = (
                    int.from_bytes(body[place : place + extra], "little") + 1,
                    place + extra,
                )
            place += length
        else:
            extra = 1 << kind - 1
            back = int.from_bytes(body[place : place + extra], "little")
            if kind == 1:
                length, back = (tag >> 2 & 7) + 4, back | tag >> 5 << 8
            place += extra
            while found[-1][0] > made - back:  # a copy from before that start
                found.pop()
        made += length
    return [*found, (made, len(body))]


def _varint(raw: bytes, place: int) -> tuple[int, int]:
    value = shift = 0
    while raw[place] > 127:
        value, shift, place = value | (raw[place] & 127) << shift, shift + 7, place + 1
    return value | raw[place] << shift, place + 1


def _signed(value: int) -> int:
    return value >> 1 ^ -(value & 1)


def _struct(raw: bytes, place: int) -> tuple[dict[int, Any], int]:
    """The fields of a structure in Thrift's compact form, by number, and where it ends."""
    fields: dict[int, Any] = {}
    number = 0
    while head := raw[place]:
        kind, place, number = head & 15, place + 1, number + (head >> 4)
        if not head >> 4:
            number, place = _varint(raw, place)
            number = _signed(number)
        if kind == _STRUCT:
            fields[number], place = _struct(raw, place)
        elif kind in _FIXED_BYTES:
            fields[number], place = kind == 1, place + _FIXED_BYTES[kind]
        else:
            fields[number], place = _varint(raw, place)
            place += fields[number] if kind == _BINARY else 0
    return fields, place + 1

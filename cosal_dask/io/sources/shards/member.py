"""An image inside a shard: where its bytes lie, and how they are packed."""

import pkgutil
import zlib
from dataclasses import dataclass
from typing import NamedTuple

from cosal_dask.io import filesystem
from cosal_dask.io.filesystem.base import check_file_size
from cosal_dask.io.sources.base import Item


class Entry(NamedTuple):
    """A row of a shard's index."""

    group: str  # empty if the shard does not say
    id: str
    checksum: int  # CRC-32
    size: int
    start: int  # of the bytes to read
    stop: int
    packing: str = ""  # how to get the image from those bytes, unless they are the image
    skip: int = 0  # two numbers that the packing needs
    unpacked: int = 0


class ShardError(Exception):
    """The rest of a shard cannot be read. The entries before it stand."""


@dataclass(slots=True, unsafe_hash=True)
class Member(Item):
    """Its `location` is its shard's."""

    place: tuple[int, int, int, int, str, int, int] = (0, 0, 0, 0, "", 0, 0)  # an entry's rest

    def read(self) -> bytes:
        entry = Entry("", self.id, *self.place)
        check_file_size(entry.size)
        content = filesystem.of(self.location).read(self.location, entry.start, entry.stop)
        if len(content) < entry.stop - entry.start:
            raise ValueError("its shard is cut short")
        if entry.packing:
            unpack = pkgutil.resolve_name(f"{__package__}.{_UNPACKERS[entry.packing]}")
            content = unpack(content, entry, self.location)
        if zlib.crc32(content) != entry.checksum:
            raise ValueError("its shard is damaged, or has changed since it was listed")
        return content


# An index comes from a store, and must not be able to name any other code.
_UNPACKERS = {
    "zip": "zip:unpack",
    "snappy": "pages:unpack",
    "row group": "parquet:unpack",
    "none": "parquet:refuse",
}

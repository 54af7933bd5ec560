"""Parquet files with the images inside, as Hugging Face's `datasets` and img2dataset write them."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet

from cosal_dask.errors import CosalError, UndecodableError
from cosal_dask.io import filesystem
from cosal_dask.io.sources.columns import Columns
from cosal_dask.io.sources.embedded import Embedded
from cosal_dask.io.sources.shards.member import Entry, ShardError
from cosal_dask.io.sources.shards.pages import Chunk, Place

MOST_CHUNK_BYTES = 2**32  # of one row group's images


def index(file: IO[bytes], columns: Columns, grouped: bool) -> Iterator[Entry]:
    try:
        table = pyarrow.parquet.ParquetFile(file)
        embedded = Embedded(table.schema_arrow, columns, grouped)
        leaf, row = [each.path for each in table.schema].index(embedded.leaf), 0
        for number in range(table.num_row_groups):
            chunk = _chunk(file, table.metadata.row_group(number).column(leaf))
            rows = embedded.rows(
                table.read_row_group(number, embedded.names, use_threads=False), row
            )
            for offset, (group, id, content) in enumerate(rows):
                place = (chunk and chunk.place_of(content)) if content else Place(0, 0, "none")
                place = place or Place(0, 0, "row group", offset, leaf << 32 | number)
                yield Entry(group, id, zlib.crc32(content), len(content), *place)
                row += 1
    except pa.ArrowException as error:
        raise ShardError(f"it is not a readable Parquet file, or is cut short: {error}") from None


def _chunk(file: IO[bytes], column: Any) -> Chunk | None:
    if max(column.total_uncompressed_size, column.total_compressed_size) > MOST_CHUNK_BYTES:
        raise CosalError(f"a row group is over the limit of {MOST_CHUNK_BYTES >> 30} GiB")
    start = file.seek(column.dictionary_page_offset or column.data_page_offset)
    with suppress(ValueError):
        return Chunk(file.read(column.total_compressed_size), start, column.compression)
    return None


def unpack(content: bytes, entry: Entry, location: str) -> bytes:
    """The slow way, for a file that is packed by another codec than Snappy."""
    for _ in range(2):
        values = _row_group(location, *divmod(entry.unpacked, 2**32))
        content = values[entry.skip].as_py() or b"" if entry.skip < len(values) else b""
        if zlib.crc32(content) == entry.checksum:
            break
        _row_group.cache_clear()  # it may be of the file as it was
    return content


def refuse(content: bytes, entry: Entry, location: str) -> bytes:
    raise UndecodableError("its row holds no image")


@lru_cache(maxsize=2)
def _row_group(location: str, leaf: int, number: int) -> Any:
    with filesystem.of(location).open(location) as file:
        table = pyarrow.parquet.ParquetFile(file)
        return table.read_row_group(number, [table.schema.column(leaf).path]).flatten().column(0)

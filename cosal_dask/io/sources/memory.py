"""A pandas DataFrame or an Arrow table as a source."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from cosal_dask.errors import CosalError, UsageError
from cosal_dask.io.sources.base import IN_MEMORY, Found, Group, Item, Share, Source
from cosal_dask.io.sources.columns import Columns
from cosal_dask.io.sources.embedded import Embedded, holds_images
from cosal_dask.io.sources.manifest import ManifestSource
from cosal_dask.io.sources.tables import arrow_rows


def open_table(given: Any, columns: Columns, grouped: bool, frame_step: int) -> Source:
    """Relative paths in it start from the working folder."""
    table = _as_arrow(given)
    try:
        if holds_images(table.schema, columns):
            return _ImageTable(table, columns, grouped)
    except CosalError as error:
        raise CosalError(f"{IN_MEMORY}: {error}") from None
    base = Path.cwd().as_posix().rstrip("/") + "/"
    rows = arrow_rows(table.schema, lambda _: table.to_batches(), columns, grouped)
    return ManifestSource(IN_MEMORY, base, {"": rows}, grouped, frame_step)


def _as_arrow(given: Any) -> Any:
    if hasattr(given, "iloc"):  # pandas, whose columns may hold paths, or anything else
        return pa.table({str(name): _column(values) for name, values in given.items()})
    try:
        return getattr(getattr(given, "data", None), "table", None) or pa.table(given)
    except (TypeError, ValueError, pa.ArrowException):
        kind = type(given).__name__
        raise UsageError(f"a source is a path, a URL or a table, not a {kind}") from None


def _column(values: Any) -> Any:
    try:
        return pa.array(values)
    except pa.ArrowException:
        return pa.array(values.map(str, na_action="ignore"), from_pandas=True)


@dataclass(slots=True, unsafe_hash=True)
class _Held(Item):
    content: bytes = field(default=b"", repr=False)

    def read(self) -> bytes:
        return self.content


class _ImageTable(Source):
    """Its images travel to the workers with their tasks."""

    def __init__(self, table: Any, columns: Columns, grouped: bool) -> None:
        super().__init__(IN_MEMORY)
        self._items: dict[str, _Held] = {}
        self._members: dict[str, set[Item]] = defaultdict(set)
        for group, id, content in Embedded(table.schema, columns, grouped).rows(table):
            item = _Held(id, "", f"{len(content)}-{zlib.crc32(content)}", None, content)
            if self._items.setdefault(id, item) != item:
                raise CosalError(f"the id {id} stands for two images; give it an `id` column")
            self._members[group].add(item)

    def find(self, id: str) -> Item:
        if id not in self._items:
            raise CosalError(f"{id} is not in {self.name}")
        return self._items[id]

    def _shares(self) -> Iterator[Share]:
        yield Found([Group.of(name, items) for name, items in sorted(self._members.items())])

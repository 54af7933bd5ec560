"""Tables that hold the images themselves, in a file or in memory."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from cosal_dask.errors import CosalError
from cosal_dask.io.sources.base import ROOT_GROUP
from cosal_dask.io.sources.columns import Columns, lacking, position


def holds_images(schema: Any, columns: Columns) -> bool:
    """A manifest may have a column of thumbnails or hashes, so one named `path` comes first."""
    if "image" in columns or "path" in columns:
        return "image" in columns
    return position(schema.names, "path", {"path": "path"}) is None and bool(_candidates(schema))


def _candidates(schema: Any) -> list[str]:
    def is_bytes(kind: Any) -> bool:
        if pa.types.is_struct(kind):
            return any(field.name == "bytes" for field in kind)
        return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))

    return [field.name for field in schema if is_bytes(field.type)]


def texts(table: Any, name: str) -> list[str]:
    """A column as text. Hugging Face numbers its classes, and keeps their names in the schema."""
    values = table[name]
    if pa.types.is_nested(values.type):
        raise CosalError(f"its column '{name}' holds {values.type} where text belongs")
    found = [(text or "").strip() for text in values.cast(pa.large_string()).to_pylist()]
    with suppress(ValueError, LookupError, TypeError):
        feature = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"][name]
        classes = {str(number): str(name) for number, name in enumerate(feature["names"])}
        return [classes.get(text, "") for text in found]
    return found


class Embedded:
    """Which columns to read, and what each row's group, id and bytes are."""

    def __init__(self, schema: Any, columns: Columns, grouped: bool) -> None:
        header, candidates = schema.names, _candidates(schema)
        at = position(candidates, "image", columns)
        if at is None and ("image" in columns or len(candidates) != 1):
            raise lacking("image", candidates or header, columns)
        self._image = candidates[at or 0]
        self._has_names = pa.types.is_struct(schema.field(self._image).type)
        self.leaf = self._image + ".bytes" * self._has_names
        places = [position(header, role, columns, grouped) for role in ("group", "id")]
        for role, at in zip(("group", "id"), places, strict=True):
            if at is None and (role in columns or (role == "group" and grouped)):
                raise lacking(role, header, columns)
        self._group, self._id = (None if at is None else header[at] for at in places)
        self._id = self._id or ("key" if "key" in header else None)  # as img2dataset has it
        self._grouped = grouped
        self.names = list(dict.fromkeys(filter(None, [self._image, self._group, self._id])))

    def rows(self, table: Any, first: int = 0) -> Iterator[tuple[str, str, bytes]]:
        """An image without an id is named as in a folder of its group, or else by its row."""
        groups, ids = (texts(table, n) if n else [""] * len(table) for n in (self._group, self._id))
        images = table[self._image]
        for row, (group, id, value) in enumerate(zip(groups, ids, images, strict=True), first):
            if self._grouped and not group:
                raise CosalError(f"row {row + 1} has no group")
            image = value.as_py() or {}
            image = image if isinstance(image, dict) else {"bytes": image}
            name = (image.get("path") or "").replace("\\", "/").rpartition("/")[2] or f"{row:06}"
            id = id or (f"{group}/{name}" if group else name)
            yield group or ROOT_GROUP, id, image.get("bytes") or b""

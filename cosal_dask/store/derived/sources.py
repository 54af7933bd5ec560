"""What a store keeps of its source: its hints, its shards' indexes, or a table from memory."""

import json
from contextlib import suppress
from functools import partial

from cosal_dask.errors import CosalError
from cosal_dask.io.hints import Hint, hints_from_json, hints_to_json
from cosal_dask.io.sources.base import IN_MEMORY, Source
from cosal_dask.store.derived.folder import DERIVED
from cosal_dask.store.files import Files
from cosal_dask.store.zarr.metadata import write_attributes

FOLDER = f"{DERIVED}/source"
_TABLE, _HINTS = "table.parquet", "hints.json"


def with_kept_indexes(source: Source, files: Files) -> Source:
    """A source of shards then reads only those that the store has no current index of."""
    if hasattr(source, "recall"):
        source.recall = partial(files.each, partial(_read, files))
    return source


def keep(files: Files, contents: dict[str, bytes], durable: bool = False) -> None:
    if contents:
        for folder in (DERIVED, FOLDER):
            write_attributes(files, folder, {}, durable=False)
        files.write({f"{FOLDER}/{name}": content for name, content in contents.items()}, durable)


def keep_table(files: Files, source: Source) -> None:
    """So that an export finds the images of a table that was only in memory."""
    if source.name == IN_MEMORY and hasattr(source, "as_file"):
        keep(files, {_TABLE: source.as_file()})
    elif source.name == IN_MEMORY and kept_table(files):
        files.delete([f"{FOLDER}/{_TABLE}"])


def keep_hints(files: Files, hints: list[Hint]) -> None:
    if hints != kept_hints(files):
        keep(files, {_HINTS: json.dumps(hints_to_json(hints)).encode()}, durable=True)


def kept_hints(files: Files) -> list[Hint]:
    try:
        return hints_from_json(json.loads(_read(files, _HINTS) or b"[]"))
    except (ValueError, TypeError):
        raise CosalError(
            f"{files.name}/{FOLDER}/{_HINTS} is damaged: delete it, and give the hints again"
        ) from None


def kept_table(files: Files) -> str:
    return f"{files.location}/{FOLDER}/{_TABLE}" if _TABLE in files.names(FOLDER) else ""


def _read(files: Files, name: str) -> bytes:
    with suppress(FileNotFoundError, NotADirectoryError):
        return files.read(f"{FOLDER}/{name}")
    return b""

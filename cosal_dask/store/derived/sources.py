"""What a store keeps of its source: its shards' indexes, or the rows of a table from memory."""

from contextlib import suppress
from functools import partial

from cosal_dask.io.sources.base import IN_MEMORY, Source
from cosal_dask.store.derived.folder import DERIVED
from cosal_dask.store.files import Files
from cosal_dask.store.zarr.metadata import write_attributes

FOLDER = f"{DERIVED}/source"
_TABLE = "table.parquet"


def with_kept_indexes(source: Source, files: Files) -> Source:
    """A source of shards then reads only those that the store has no current index of."""
    if hasattr(source, "recall"):
        source.recall = partial(files.each, partial(_read, files))
    return source


def keep(files: Files, contents: dict[str, bytes]) -> None:
    if contents:
        for folder in (DERIVED, FOLDER):
            write_attributes(files, folder, {}, durable=False)
        files.write({f"{FOLDER}/{name}": content for name, content in contents.items()}, False)


def keep_table(files: Files, source: Source) -> None:
    """So that an export finds the images of a table that was only in memory."""
    if source.name == IN_MEMORY and hasattr(source, "as_file"):
        keep(files, {_TABLE: source.as_file()})
    elif source.name == IN_MEMORY and kept_table(files):
        files.delete([f"{FOLDER}/{_TABLE}"])


def kept_table(files: Files) -> str:
    return f"{files.location}/{FOLDER}/{_TABLE}" if _TABLE in files.names(FOLDER) else ""


def _read(files: Files, name: str) -> bytes:
    with suppress(FileNotFoundError, NotADirectoryError):
        return files.read(f"{FOLDER}/{name}")
    return b""

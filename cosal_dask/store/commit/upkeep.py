"""Finding the space that a store no longer needs."""

from collections.abc import Iterator
from contextlib import suppress

from cosal_dask.store.blocks import image_arrays, split_by
from cosal_dask.store.files import Files
from cosal_dask.store.index import INDEXES, Index
from cosal_dask.store.parts import (
    DISTANCES,
    NO_DISTANCES,
    PartWriter,
    Piece,
    list_parts,
    open_part,
    part_folder,
)
from cosal_dask.store.zarr.metadata import METADATA, DamagedError

SPARSE_SHARE = 0.5  # a part with no more than this share of its images in use is rewritten
COMPACTED_IMAGES = 2048


def stored_folders(files: Files) -> set[str]:
    indexes = {f"{INDEXES}/{name}" for name in files.names(INDEXES) if name != METADATA}
    return indexes | {part_folder(part) for part in list_parts(files)}


def rewrite_sparse_parts(files: Files, index: Index, recipe: str) -> Iterator[list[Piece]]:
    """Copy what is still used of sparse parts into new ones, and yield each one's pieces."""
    writer, is_empty = PartWriter(files, recipe), True
    for numbers in split_by(index.rows["part"]):
        rows = index.rows[numbers]
        size = rows["part_rows"][0]
        if size and rows["images"].sum() <= SPARSE_SHARE * size:
            # Damage is left for `verify` to report.
            with suppress(DamagedError):
                _copy(
                    files, int(rows["part"][0]), {index.groups[n] for n in numbers}, index, writer
                )
                is_empty = False
        if writer.rows >= COMPACTED_IMAGES:
            yield writer.write()
            writer, is_empty = PartWriter(files, recipe), True
    if not is_empty:
        yield writer.write()


def _copy(files: Files, part: int, groups: set[str], index: Index, writer: PartWriter) -> None:
    """A huge group's pieces each fill a part, so only whole groups come here."""
    stored = open_part(files, part)
    arrays = {name: array[:] for name, array in stored.arrays.items()}
    names = [name for name in image_arrays(stored) if name != "ids"]
    for piece in map(Piece.from_json, stored.attributes["pieces"]):
        if piece.label.group not in groups:
            continue
        rows, distances = slice(piece.start, piece.start + piece.images), None
        if piece.images:
            writer.append(arrays["ids"][rows].tolist(), {n: arrays[n][rows] for n in names})
        if piece.distances != NO_DISTANCES:
            distances = arrays[DISTANCES][piece.distances : piece.distances + piece.images**2]
        writer.end_piece(piece.label, distances, index.skipped.get(piece.label.group, ()))

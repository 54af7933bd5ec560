"""Going through a store image by image, in bounded memory, and finding its pixels again."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.errors import CosalError
from cosal_dask.io.hints import Hint
from cosal_dask.io.images.picture import Picture
from cosal_dask.io.images.scaling import Pixels, scale_map
from cosal_dask.io.naming import Names, mirrored
from cosal_dask.io.sources.base import IN_MEMORY, Source
from cosal_dask.io.sources.choice import SourceLike, open_source
from cosal_dask.io.urls import is_url
from cosal_dask.store import Block, Store, open_store
from cosal_dask.store.derived.sources import kept_table, with_kept_indexes
from cosal_dask.store.parts import Arrays
from cosal_dask.store.zarr.metadata import METADATA

_ROWS_AT_ONCE = 256

StoreLike: TypeAlias = Store | str | os.PathLike[str]
Label = tuple[str, str, str]  # an image's group, its id, and its exported path without extension


class Frame(NamedTuple):
    picture: Picture
    second: float | None


@dataclass(frozen=True, slots=True)
class StoredImage:
    """One image in one group. `name` is its exported path, without the extension."""

    group: str
    id: str
    name: str
    size: tuple[int, int]
    arrays: Arrays
    frame: Frame | None = None  # if it was read ahead
    hint: Hint | None = None  # that gives its mask


def as_store(store: StoreLike) -> Store:
    return open_store(store) if isinstance(store, str | os.PathLike) else store


def is_store(location: str) -> bool:
    """Any URL is taken for one."""
    return is_url(location) or Path(location, METADATA).exists()


def labelled_blocks(store: Store, fold_case: bool = False) -> Iterator[tuple[Block, list[Label]]]:
    # Under `--group-by none` each image is a group, named by its id.
    alone = mirrored(store.groups, fold_case) if store.group_by == "none" else {}
    names, group_sizes = Names([] if alone else store.groups, fold_case), store.group_sizes
    names_in_huge_groups: dict[str, dict[str, str]] = {}
    for block in store.blocks():
        ids, labels = block.read(["ids"])["ids"].tolist(), list[Label]()
        for group, count in zip(block.groups, block.counts.tolist(), strict=True):
            here = ids[len(labels) : len(labels) + count]
            if alone:
                paths = [alone[group]]
            elif count == group_sizes[group]:
                paths = names.of(group, here)
            else:
                if group not in names_in_huge_groups:
                    every = store.read(group, ["ids"])["ids"].tolist()
                    pairs = zip(every, names.of(group, every), strict=True)
                    names_in_huge_groups = {group: dict(pairs)}
                paths = [names_in_huge_groups[group][id] for id in here]
            labels += [(group, id, path) for id, path in zip(here, paths, strict=True)]
        yield block, labels


def walk(store: Store, arrays: Sequence[str]) -> Iterator[StoredImage]:
    """Every result, with its row of each of the named arrays."""
    for block, labels in labelled_blocks(store):
        sizes = block.read(["sizes"])["sizes"].tolist()
        for row, label in enumerate(labels):
            if row % _ROWS_AT_ONCE == 0:
                chunk = block.read(arrays, slice(row, row + _ROWS_AT_ONCE))
            values = {name: array[row % _ROWS_AT_ONCE] for name, array in chunk.items()}
            yield StoredImage(*label, tuple(sizes[row]), values)


def spread(count: int, most: int) -> list[int]:
    """At most `most` positions, evenly spaced."""
    return [index * count // min(count, most) for index in range(min(count, most))]


def seems_absent(presence: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Which of a group's images score far less than most, and under one half."""
    return presence <= min(0.499, float(np.median(presence)) / 2)


def full_size_map(result: StoredImage, size: tuple[int, int] | None = None) -> Pixels:
    """The map as it is exported: bytes, at the image's own size unless another is given."""
    scaled = scale_map(result.arrays["maps"], size or result.size)
    return np.asarray(cv2.convertScaleAbs(scaled, alpha=255))


def source_of(store: Store, moved_to: SourceLike | None) -> Source:
    """The collection that a store was computed from."""
    try:
        if moved_to is None and store.source == IN_MEMORY and (table := kept_table(store.files)):
            return open_source(table, grouped=False)
        location = store.source if moved_to is None else moved_to
        source = open_source(location, [store.files.location], False, columns=store.columns)
    except CosalError as error:
        if moved_to is not None:
            raise
        raise CosalError(f"{error}; if it has moved, say where with --source") from None
    return with_kept_indexes(source, store.files)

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
from cosal_dask.io.images.picture import Picture
from cosal_dask.io.images.scaling import Pixels, scale_map
from cosal_dask.io.naming import Names, mirrored
from cosal_dask.io.sources.base import Source
from cosal_dask.io.sources.choice import open_source
from cosal_dask.io.urls import is_url
from cosal_dask.store import Store, open_store
from cosal_dask.store.parts import Arrays
from cosal_dask.store.zarr.metadata import METADATA

_ROWS_AT_ONCE = 256

StoreLike: TypeAlias = Store | str | os.PathLike[str]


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


def as_store(store: StoreLike) -> Store:
    return open_store(store) if isinstance(store, str | os.PathLike) else store


def is_store(location: str) -> bool:
    """Any URL is taken for one."""
    return is_url(location) or Path(location, METADATA).exists()


def walk(store: Store, arrays: Sequence[str], fold_case: bool = False) -> Iterator[StoredImage]:
    """Every result, with its row of each of the named arrays."""
    # Under `--group-by none` each image is a group, named by its id.
    alone = mirrored(store.groups, fold_case) if store.group_by == "none" else {}
    names, group_sizes = Names([] if alone else store.groups, fold_case), store.group_sizes
    names_in_huge_groups: dict[str, dict[str, str]] = {}
    for block in store.blocks():
        listed = block.read(["ids", "sizes"])
        ids, sizes = listed["ids"].tolist(), listed["sizes"].tolist()
        labels: list[tuple[str, str, str]] = []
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


def source_of(store: Store, moved_to: str | os.PathLike[str] | None) -> Source:
    """The collection that a store was computed from."""
    try:
        return open_source(moved_to or store.source, grouped=False)
    except CosalError as error:
        if moved_to:
            raise
        raise CosalError(f"{error}; if it has moved, say where with --source") from None

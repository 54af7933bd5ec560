"""Reading many images at once, here or on a worker."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosal_dask.errors import CosalError
from cosal_dask.store.files import Files
from cosal_dask.store.index import Index
from cosal_dask.store.parts import DISTANCES, SCENE_VECTORS, Arrays, open_part
from cosal_dask.store.zarr.shards import StoredArray, StoredGroup


class NotInStoreError(CosalError, KeyError):
    """No such image or group."""

    __str__ = CosalError.__str__


def row_numbers(starts: NDArray[Any], counts: NDArray[Any]) -> NDArray[np.int64]:
    """The numbers in each range, one range after another."""
    shift = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    return np.asarray(np.arange(len(shift)) + shift, np.int64)


def split_by(keys: NDArray[Any]) -> list[NDArray[np.intp]]:
    """The positions of each distinct key."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []


def image_arrays(part: StoredGroup) -> dict[str, StoredArray]:
    return {name: array for name, array in part.arrays.items() if name != DISTANCES}


def _lacking(name: str, arrays: Iterable[str]) -> CosalError:
    if name == SCENE_VECTORS:
        return CosalError(
            "the store is too old to go by the scene: `cosal run` brings it up to date"
        )
    return CosalError(f"the store has no array {name!r}; it has {', '.join(arrays)}")


def _take(part: StoredGroup, rows: NDArray[np.int64], names: Iterable[str] | None) -> Arrays:
    arrays, found = image_arrays(part), {}
    for name in arrays if names is None else names:
        if name not in arrays:
            raise _lacking(name, arrays)
        found[name] = arrays[name].take(rows)
    return found


def gather(
    opener: Callable[[int], StoredGroup],
    parts: NDArray[np.int64],
    rows: NDArray[np.int64],
    names: Iterable[str] | None,
) -> Arrays:
    """The named arrays, or all, at these rows of these parts. There must be at least one row."""
    found: Arrays = {}
    names = None if names is None else list(names)
    for positions in split_by(parts):
        for name, values in _take(opener(int(parts[positions[0]])), rows[positions], names).items():
            if len(positions) == len(rows):
                found[name] = values
                continue
            if name not in found:
                found[name] = np.empty((len(rows), *values.shape[1:]), values.dtype)
            found[name][positions] = values
    return found


@dataclass(frozen=True)
class Block:
    """The current images of one part: whole groups, or a piece of a huge one. Cheap to pickle."""

    location: str
    part: int
    groups: list[str]
    starts: NDArray[np.int64]
    counts: NDArray[np.int64]

    def __len__(self) -> int:
        return int(self.counts.sum())

    def __repr__(self) -> str:
        return f"<Block of {len(self)} images in {len(self.groups)} groups>"

    def read(self, names: Iterable[str] | None = None, rows: slice = slice(None)) -> Arrays:
        """Arrays whose first `counts[0]` rows are `groups[0]`, and so on; or `rows` of them."""
        numbers = row_numbers(self.starts, self.counts)[rows]
        return _take(open_part(Files(self.location), self.part), numbers, names)


def blocks_of(location: str, index: Index, selected: Sequence[int] | NDArray[Any]) -> list[Block]:
    numbers = np.asarray(selected, np.int64)
    numbers = numbers[index.rows["images"][numbers] > 0]
    blocks = []
    for positions in split_by(index.rows["part"][numbers]):
        rows = index.rows[numbers[positions]]
        groups = [index.groups[number] for number in numbers[positions].tolist()]
        blocks.append(Block(location, int(rows["part"][0]), groups, rows["start"], rows["images"]))
    return sorted(blocks, key=lambda block: block.groups[0])

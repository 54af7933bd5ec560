"""What the driver and its workers send each other."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cosal_dask.analysis import CHUNK, sample_indices
from cosal_dask.collection import Group, Item, frame_numbers
from cosal_dask.kernels import Device
from cosal_dask.settings import Settings
from cosal_dask.store.parts import DENSE_LIMIT, Label, Piece

PIECE_IMAGES = 4 * CHUNK


class Work(NamedTuple):
    """A group, or a piece of a huge one. Its files travel as bytes, which Dask need not walk."""

    label: Label
    images: int
    files: bytes

    def unpack(self) -> tuple[list[Item], list[Item]]:
        """Its items and, for a group too large to analyse at once, those that stand for it."""
        items, sample = pickle.loads(self.files)
        return [Item(*values) for values in items], [Item(*values) for values in sample]


def divide(group: Group, fingerprint: int) -> Iterator[Work]:
    items, count = group.items, len(group.items)
    standing = sample_indices(count, frame_numbers(items) is not None) if count > CHUNK else []
    sample = _plain([items[i] for i in standing])
    step = count if count <= DENSE_LIMIT else PIECE_IMAGES
    starts = range(0, count, step)
    for number, start in enumerate(starts):
        own = _plain(items[start : start + step])
        label = Label(group.name, fingerprint, group.video, number, len(starts))
        yield Work(label, len(own), pickle.dumps((own, sample)))


def _plain(items: Sequence[Item]) -> list[tuple[str, str, str, int | None]]:
    return [(item.id, item.location, item.stamp, item.frame) for item in items]


@dataclass(frozen=True)
class Brief:
    """What all tasks of a run have in common."""

    store: str = field(repr=False)
    recipe: str
    settings: Settings
    device: Device
    file_timeout: float
    version: str
    driver: tuple[str, int]  # its host and pid
    workers_per_host: int = 1


class Task:
    """Work for one part. Not a dataclass, which Dask would search field by field, and print."""

    def __init__(self, brief: Brief, works: list[Work], failures: int = 0) -> None:
        self.brief, self.works, self.failures = brief, works, failures
        self.images = sum(work.images for work in works)

    def __repr__(self) -> str:
        return f"<{self.images} images in {len(self.works)} groups>"


@dataclass(frozen=True)
class Receipt:
    pieces: list[Piece]
    stage_seconds: dict[str, float]

    def __repr__(self) -> str:
        return f"<Receipt for {len(self.pieces)} groups>"

"""What the driver and its workers send each other."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from cosal_dask.analysis import CHUNK, sample_indices
from cosal_dask.collection import Group, Item, frame_numbers
from cosal_dask.kernels import Device
from cosal_dask.settings import Settings
from cosal_dask.store.parts import DENSE_LIMIT, Label, Piece

PIECE_IMAGES = 4 * CHUNK

# A group, or a piece of a huge one. As bytes it costs the driver and the scheduler next to nothing.
Work = bytes


def divide(group: Group, fingerprint: int) -> Iterator[tuple[Label, int, Work]]:
    """A group's pieces, each with its number of images."""
    items, count = group.items, len(group.items)
    standing = sample_indices(count, frame_numbers(items) is not None) if count > CHUNK else []
    sample = _plain([items[i] for i in standing])
    step = count if count <= DENSE_LIMIT else PIECE_IMAGES
    starts = range(0, count, step)
    for number, start in enumerate(starts):
        own = _plain(items[start : start + step])
        label = Label(group.name, fingerprint, group.video, number, len(starts))
        yield label, len(own), pickle.dumps((tuple(label), own, sample))


def unpack(work: Work) -> tuple[Label, list[Item], list[Item]]:
    """Its label, its items and, for a group too large to analyse at once, its sample."""
    label, items, sample = pickle.loads(work)
    return Label(*label), [Item(*values) for values in items], [Item(*values) for values in sample]


def _plain(items: Sequence[Item]) -> list[tuple[str, str, str, int | None]]:
    return [(item.id, item.location, item.stamp, item.frame) for item in items]


@dataclass(frozen=True)
class Brief:
    """What all tasks of a run have in common."""

    store: str = field(repr=False)
    run: int
    recipe: str
    settings: Settings
    file_timeout: float
    version: str
    driver: tuple[str, int]  # its host and pid
    examples: tuple[str, ...] = field(default=(), repr=False)  # files that a worker must see
    device: Device = "cpu"
    workers_per_host: int = 1
    cores: int = 1  # that a CPU worker may use


class Task:
    """Work for one part. Not a dataclass, which Dask would search field by field, and print."""

    def __init__(
        self, brief: Brief, works: list[Work], failures: int = 0, is_suspect: bool = False
    ) -> None:
        """A task `is_suspect` if a worker has died with it."""
        self.brief, self.works, self.failures, self.is_suspect = brief, works, failures, is_suspect

    def __repr__(self) -> str:
        return f"<Task of {len(self.works)} groups>"


@dataclass(frozen=True)
class Receipt:
    pieces: list[Piece]
    images_tried: int
    seconds: float  # without what the next task will not need again
    stage_seconds: dict[str, float]

    def __repr__(self) -> str:
        return f"<Receipt for {len(self.pieces)} groups>"

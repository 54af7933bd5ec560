"""What the driver and its workers send each other."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from cosal_dask.analysis import CHUNK, sample_indices
from cosal_dask.collection import Group, Item, time_order
from cosal_dask.kernels import Device
from cosal_dask.settings import Settings
from cosal_dask.store.parts import DENSE_LIMIT, Label, Piece

PIECE_IMAGES = 4 * CHUNK
FEWEST_IMAGES = {"cpu": 16, "cuda": 512}  # that are worth a task

# A group, or a piece of a huge one. As bytes it costs the driver and the scheduler next to nothing.
Work = bytes


def divide(group: Group, fingerprint: int) -> Iterator[tuple[Label, int, Work]]:
    """A group's pieces, each with its number of images."""
    items, count = group.items, len(group.items)
    standing = sample_indices(count, group.video) if count > CHUNK else []
    if standing and group.video:
        standing = time_order([item.id for item in items])[standing].tolist()
    root = items[0].location.removesuffix(items[0].id)
    sample = _pack([items[i] for i in standing], root)
    step = count if count <= DENSE_LIMIT else PIECE_IMAGES
    starts = range(0, count, step)
    for number, start in enumerate(starts):
        own = _pack(items[start : start + step], root)
        label = Label(group.name, fingerprint, group.video, number, len(starts))
        yield label, len(own), pickle.dumps((tuple(label), root, own, sample))


def unpack(work: Work) -> tuple[Label, list[Item], list[Item]]:
    """Its label, its items and, for a group too large to analyse at once, its sample."""
    label, root, *lists = pickle.loads(work)
    items, sample = (
        [Item(x, root + x, "") if isinstance(x, str) else Item(*x) for x in packed]
        for packed in lists
    )
    return Label(*label), items, sample


def _pack(items: Sequence[Item], root: str) -> list[str | tuple[str, str, str, int | None]]:
    """Most images need only their id, which keeps the tasks in flight small."""
    return [
        i.id
        if i.location == root + i.id and i.frame is None
        else (i.id, i.location, i.stamp, i.frame)
        for i in items
    ]


@dataclass(frozen=True)
class Brief:
    """What all tasks of a run have in common."""

    store: str = field(repr=False)
    run: int
    recipe: str
    settings: Settings
    revision: str  # of the method's code and of its weights, as the driver has them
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

"""What the driver and its workers send each other."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from cosal_dask.analysis.references import CHUNK, reference_rows
from cosal_dask.cluster.tasks import Task
from cosal_dask.io.hints import Hint
from cosal_dask.io.sources.base import Group, Item
from cosal_dask.io.video.frames import time_order
from cosal_dask.kernels import Device
from cosal_dask.settings import Settings
from cosal_dask.store.parts import DENSE_LIMIT, Label, Piece

PIECE_IMAGES = 4 * CHUNK

# A group, or a piece of a huge one. As bytes it costs the driver and the scheduler next to nothing.
PackedPiece = bytes


class Unpacked(NamedTuple):
    label: Label
    items: list[Item]
    sample: list[Item]  # that stands for a group too large to analyse at once
    hints: Sequence[tuple[Item, Hint]]


def divide(group: Group, fingerprint: int) -> Iterator[tuple[Label, int, PackedPiece]]:
    """A group's pieces, each with its number of images."""
    items, count = group.items, len(group.items)
    references = reference_rows(
        time_order([item.id for item in items]) if group.video else range(count), group.video
    )
    root = items[0].location.removesuffix(items[0].id)
    sample = _pack([items[i] for i in references], root)
    step = count if count <= DENSE_LIMIT else PIECE_IMAGES
    starts = range(0, count, step)
    for number, start in enumerate(starts):
        own = _pack(items[start : start + step], root)
        label = Label(group.name, fingerprint, group.video, number, len(starts))
        yield label, len(own), pickle.dumps((tuple(label), root, group.hints, own, sample))


def unpack(packed_piece: PackedPiece) -> Unpacked:
    label, root, hints, *lists = pickle.loads(packed_piece)
    items, sample = (
        [Item(x, root + x, "") if isinstance(x, str) else x for x in packed] for packed in lists
    )
    return Unpacked(Label(*label), items, sample, hints)


def _pack(items: Sequence[Item], root: str) -> list[str | Item]:
    """Most images need only their id, which keeps the tasks in flight small."""
    return [
        i.id if type(i) is Item and i.location == root + i.id and i.frame is None else i
        for i in items
    ]


@dataclass(frozen=True)
class RunSpec:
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


class PartTask(Task):
    """Its arguments are a `RunSpec`, and the pieces that go into one part."""

    def __call__(self) -> Any:
        return self.function(*self.arguments, self.is_suspect)

    def halves(self) -> list[Self]:
        spec, pieces = self.arguments
        middle = len(pieces) // 2
        shares = (pieces[:middle], pieces[middle:]) if middle else ()
        return [replace(self, arguments=(spec, share), failures=1) for share in shares]


@dataclass(frozen=True)
class Receipt:
    pieces: list[Piece]
    images_tried: int
    seconds: float  # without what the next task will not need again
    stage_seconds: dict[str, float]

    def __repr__(self) -> str:
        return f"<Receipt for {len(self.pieces)} groups>"

"""What the planner needs to know of each group, worked out here or on the workers."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from cosal_dask.cluster.config import Demand
from cosal_dask.cluster.executor import Executor
from cosal_dask.cluster.tasks import Task
from cosal_dask.errors import CosalError
from cosal_dask.io.hints import Hint
from cosal_dask.io.sources.base import Found, Group, Share, Source
from cosal_dask.io.urls import redact
from cosal_dask.kernels import Device, DeviceName
from cosal_dask.pipeline.tasks import PackedPiece, divide
from cosal_dask.pipeline.worker.process import is_visible
from cosal_dask.store.derived.sources import keep, keep_table
from cosal_dask.store.files import Files
from cosal_dask.store.parts import fingerprint, id_hashes

MOST_AHEAD = 16  # shares that are being listed at once
MANY_SHARDS = 8  # to index, for which a local cluster is worth starting


@dataclass(frozen=True)
class Adapter:
    """Adds to a source's group what the job says about it."""

    are_frames: bool = False
    hints: Mapping[str, list[Hint]] = field(default_factory=dict)  # by id

    def __call__(self, group: Group) -> Group:
        group = replace(group, video=True) if self.are_frames else group
        if not self.hints:
            return group
        own = ((item, hint) for item in group.items for hint in self.hints.get(item.id, ()))
        return replace(
            group, hints=tuple(pair for pair in own if pair[1].group in ("", group.name))
        )


class Listed(NamedTuple):
    """All is plain, so that the driver unpickles it quickly."""

    name: str
    fingerprint: int
    images: int
    hashes: str  # of its ids
    example: str  # where one of its images is
    pieces: list[tuple[tuple[Any, ...], int, PackedPiece]]  # each one's label, and its images


def describe(group: Group, state: int) -> Listed:
    pieces = [(tuple(label), images, packed) for label, images, packed in divide(group, state)]
    hashes = id_hashes([item.id for item in group.items])
    return Listed(group.name, state, len(group.items), hashes, group.items[0].location, pieces)


def list_share(share: Share, recipe: str, adapt: Adapter) -> tuple[list[Any], Found]:
    found = share.find_all()
    groups = map(adapt, found.groups)
    listed = [tuple(describe(group, fingerprint(group, recipe))) for group in groups]
    return listed, replace(found, groups=())


def on_workers(source: Source, executor: Executor, recipe: str, adapt: Adapter) -> Iterator[Any]:
    """The `Listed` fields of each group that `source.groups` has left."""
    waiting: deque[tuple[Task, Callable[[], Any]]] = deque()
    while True:
        while len(waiting) < min(executor.workers, MOST_AHEAD) and (share := source.next_share()):
            task = Task("list", list_share, (share, recipe, adapt))
            waiting.append((task, executor.aside(task)))
        if not waiting:
            return
        task, result = waiting.popleft()
        listed, found = result()
        if found.errors:  # the fault may be that worker's
            listed, found = task()
        source.note(found)
        yield from listed


def prepare(source: Source, files: Files, executor: Executor, device: DeviceName) -> None:
    """Once the store is claimed: let it keep what later commands need to find the images."""
    keep_table(files, source)
    if hasattr(source, "index_all"):
        from cosal_dask.io.sources.shards.source import Shard, ShardSource, index_here

        def index_all(work: Any) -> list[bytes]:
            if executor.is_local and len(work) < MANY_SHARDS and not executor.is_started:
                return index_here(work)
            if not executor.is_started:
                check = partial(_check_visible, work[0][0].location)
                executor.start(
                    "cpu" if executor.is_local else device, check, Demand(len(work), is_brief=True)
                )
            return executor.map(Shard.index, work)

        assert isinstance(source, ShardSource)
        source.keep, source.index_all = partial(keep, files), index_all


def _check_visible(location: str, device: DeviceName) -> Device:
    if not is_visible(location):
        raise CosalError(f"cannot see the source: no {redact(location)}")
    return "cpu"

"""The tasks of `cosal distances`. Each reads and writes the store itself, and may run twice."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np

from cosal_dask.distances import nearest
from cosal_dask.distances.descriptors import SCENE_VECTORS, VECTORS, By
from cosal_dask.distances.nearest import EMPTY, Keys, Offers, Rows, distances_in, rows_in
from cosal_dask.distances.robust import Metric, robust_distances
from cosal_dask.distances.vectors import Distances
from cosal_dask.errors import CosalError
from cosal_dask.kernels import Backend, Device, load_backend
from cosal_dask.kernels.devices import DeviceName, choose_device
from cosal_dask.store.commit.log import read_root
from cosal_dask.store.derived.dense import BLOCK_ROWS, DenseDraft
from cosal_dask.store.derived.lists import SavedLists
from cosal_dask.store.derived.segments import Pieces, Segment
from cosal_dask.store.files import Files
from cosal_dask.store.parts import Arrays
from cosal_dask.store.zarr.metadata import Json

T = TypeVar("T")

# A row that belongs in another's list need not have that one in its own: look further.
OFFER_RANGE = 6
QUERIES_AT_ONCE = {"cpu": 1024, "cuda": 4096}

_opening = threading.Lock()
_opened: dict[str, Any] = {}


def _once(folder: str, opener: Callable[[], T]) -> T:
    """What a job's tasks read, opened once in each process and shared by its threads."""
    with _opening:
        if folder not in _opened:
            _opened.clear()
            _opened[folder] = opener()
        return cast(T, _opened[folder])


def release() -> None:
    with _opening:
        _opened.clear()


@dataclass(frozen=True, repr=False)
class ListPlan:
    location: str
    record: Json  # of the lists to write
    previous: Json  # of those to start from, if any
    device: Device
    exact: bool

    def lister(self) -> "_Lister":
        return _once(self.record["lists"], lambda: _Lister(self))


class _Lister:
    def __init__(self, plan: ListPlan) -> None:
        files = Files(plan.location)
        self.new, self.old = SavedLists(files, plan.record), SavedLists(files, plan.previous)
        self.backend = load_backend(plan.device)
        self.table, self.live = self.new.table, self.new.live
        self.shortlister = None if plan.exact else self.new.shortlister
        self.width = self.new.rows.shape[1]
        self.wanted = min(plan.record["top_k"], int(self.live.sum()) - 1)

    def offers(self, rows: Rows) -> Offers:
        reach = np.zeros(len(self.live), np.float32)
        reach[: len(self.old.reach)] = self.old.reach
        reach *= self.live
        if self.shortlister is None:
            return _guarded(self.backend, nearest.exact_offers, self.table, rows, reach)
        queries = self.table.take(rows)
        shortlist = self.shortlister.shortlist(self.live, queries, self.width + 1, OFFER_RANGE)
        found = self.table.scored(queries, shortlist)
        targets, keys = nearest.listed_offers(found, rows, reach)
        # The same search fills their own lists.
        own = _others(nearest.smallest(found, self.width + 1), rows)
        return np.append(targets, rows.astype(np.int32).repeat(self.width)), np.append(keys, own)

    def write_band(self, band: int, offers: Offers) -> Distances:
        span = self.new.rows.rows_of(band)
        lists = np.full((span.stop - span.start, self.width), EMPTY)
        if self.old.record and band in self.old.rows.bands:
            # What is left of a list is still right, as far as its last entry.
            kept = self.old.read_band(band)
            lists[: len(kept)] = nearest.without(kept, ~self.live[rows_in(kept)])
            lists[~self.live[span]] = EMPTY
        lists = nearest.with_offers(lists, (offers[0] - span.start, offers[1]))
        short = np.flatnonzero(self.live[span] & self._is_short(lists))
        step = QUERIES_AT_ONCE[self.backend.device]
        for some in (short[start : start + step] for start in range(0, len(short), step)):
            lists[some] = self._search(some + span.start)
        self.new.write_band(band, lists)
        last = lists[np.arange(len(lists)), (lists != EMPTY).sum(axis=1) - 1]
        return np.where(last == EMPTY, np.float32(0), distances_in(last))

    def _is_short(self, lists: Keys) -> Any:
        return lists[:, self.wanted - 1] == EMPTY if self.wanted else False

    def _search(self, rows: Rows, exact: bool = False) -> Keys:
        problem = self.table, self.live, self.table.take(rows), self.width + 1
        if exact or self.shortlister is None:
            found = _guarded(self.backend, nearest.exact_nearest, *problem)
        else:
            found = self.shortlister.nearest(*problem)
        lists = _others(found, rows)
        if not exact and (short := self._is_short(lists)).any():  # its cells are nearly empty
            lists[short] = self._search(rows[short], exact=True)
        return lists


def _others(found: Keys, rows: Rows) -> Keys:
    """Lists one shorter, without their own rows."""
    return nearest.without(found, rows_in(found) == rows[:, None])[:, :-1]


def _guarded(backend: Backend, function: Callable[..., T], *arguments: Any) -> T:
    with backend.guard():
        return function(backend, *arguments)


def check_store(location: str, device: DeviceName) -> Device:
    if read_root(files := Files(location)) is None:
        raise CosalError(f"cannot see the store {files.name}")
    return choose_device(device)


def collect_vectors(location: str, folder: str, pieces: Pieces, by: By) -> None:
    files = Files(location)
    Segment.of(files, pieces, by).save(files, folder)


def find_offers(plan: ListPlan, rows: Rows) -> Offers:
    """The entries that these new rows add to the previous lists."""
    return plan.lister().offers(rows)


def list_neighbours(plan: ListPlan, band: int, offers: Offers) -> Distances:
    """Returns how far each row's list reaches."""
    return plan.lister().write_band(band, offers)


def dense_block(
    location: str, draft: DenseDraft, metric: Metric | None, device: Device, start: int
) -> None:
    files, backend = Files(location), load_backend(device)
    columns = _once(draft.folder, lambda: draft.descriptors(files))
    rows = {name: values[start : start + BLOCK_ROWS] for name, values in columns.items()}
    draft.write(files, start, _guarded(backend, dense_distances, rows, columns, metric))


def dense_distances(
    backend: Backend, rows: Arrays, columns: Arrays, metric: Metric | None
) -> Distances:
    if metric is not None:
        return robust_distances(rows, columns, metric, backend)
    name = VECTORS if VECTORS in columns else SCENE_VECTORS
    table = nearest.VectorTable([columns[name]])
    block = np.empty((len(rows[name]), len(table)), np.float32)
    for span, tile in nearest.distance_tiles(backend, table, rows[name]):
        block[:, span] = backend.to_host(tile)
    return block

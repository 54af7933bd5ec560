"""`cosal distances`: each image's neighbours over the whole store, and the dense matrix."""

import os
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np

from cosal_dask.cluster.config import Cluster, Demand
from cosal_dask.cluster.executor import Executor
from cosal_dask.distances.context import POOL
from cosal_dask.distances.descriptors import By
from cosal_dask.distances.nearest import Flags, Offers, Rows
from cosal_dask.distances.robust import Metric, measure_for
from cosal_dask.distances.shortlist import Shortlister
from cosal_dask.errors import CosalError, UsageError
from cosal_dask.kernels import DeviceName
from cosal_dask.kernels.devices import choose_device
from cosal_dask.search import update_tasks as tasks
from cosal_dask.store import open_store
from cosal_dask.store.derived import dense as dense_format
from cosal_dask.store.derived.folder import DENSE, NEIGHBOURS, DerivedFolder, results_version
from cosal_dask.store.derived.lists import SavedLists
from cosal_dask.store.derived.segments import SEGMENT_ROWS, in_segments, live_rows, pieces_beyond
from cosal_dask.store.index import Index
from cosal_dask.store.zarr.metadata import DamagedError, Json

if TYPE_CHECKING:
    from distributed import Client

MOST_NEIGHBOURS = 20_000
SPARE = 0.28  # lists are longer by this share, so that losing a few entries needs no search
MOST_EXACT = {"cpu": 25_000, "cuda": 2_000_000}  # images; past this, shortlists are faster
SHORTLIST_SHARE = 0.02  # unless the lists are longer than this share of the store

# Updates leave dead rows and short segments behind, and move away from the index's training.
MOST_DRIFT = 0.3
MOST_ADDED = 1_000_000  # in one update: their offers pass through the driver
MOST_EXTRA_SEGMENTS = 100
OFFERING_ROWS = 512

# One core's time, to judge whether a cluster is worth starting.
_PAIR_SECONDS, _ROW_SECONDS, LEAST_SECONDS = 2e-8, 1e-5, 10


@dataclass
class DistancesSummary:
    """What `update_distances` did. `cosal distances --json` prints the same fields."""

    store: str
    images: int = 0
    top_k: int = 0
    by: By = "object"
    neighbours: Literal["unchanged", "updated", "computed"] = "unchanged"
    added: int = 0  # a changed image counts as removed and added
    removed: int = 0
    recall: float | None = None  # on a sample, if the lists come from shortlists
    dense: Literal["unchanged", "computed"] | None = None
    device: str = "cpu"
    seconds: float = 0

    def __str__(self) -> str:
        images = f"{self.images:,} images" + " by scene" * (self.by == "scene")
        line = f"{self.store}: top {self.top_k} of {images} {self.neighbours}"
        if self.neighbours == "updated":
            line += f" ({self.added:,} added, {self.removed:,} removed)"
        if self.recall is not None:
            line += f", from shortlists with recall {self.recall:.3f}"
        dense = f"; dense matrix {self.dense}" if self.dense else ""
        return f"{line}{dense}; {self.seconds:.1f} s"


def update_distances(
    store: str | os.PathLike[str],
    top_k: int = POOL,
    dense: bool = False,
    metric: Metric | None = None,
    *,
    by: By = "object",
    device: DeviceName = "auto",
    cluster: Cluster | None = None,
    client: "Client | None" = None,
    rebuild: bool = False,
    progress: bool = True,
) -> DistancesSummary:
    """Save each image's nearest neighbours in the whole store, or bring them up to date.

    Parameters
    ----------
    store : path or URL
    top_k : int
        How many neighbours to keep for each image. At least 100 are kept.
    dense, metric : bool, optional str or function
        Also write the matrix of all pairs: of the default distance or, given a `metric`, of
        `robust_distance` on that metric.
    by : {"object", "scene"}
        Whether the default distance goes by each image's object, or by the whole image.
    device, cluster, client
        Where it runs. By default that is this machine.
    rebuild, progress : bool
        Use nothing that was saved before; show progress on stderr.

    Returns
    -------
    DistancesSummary

    Examples
    --------
    >>> cd.update_distances("out.zarr", progress=False).images
    18
    """
    with closing(Executor(cluster or Cluster(), client, progress)) as executor:
        wanted = executor.cluster.device_for(device)
        return update_on(executor, wanted, store, top_k, dense, metric, rebuild, by)


def update_on(
    executor: Executor,
    device: DeviceName,
    store: str | os.PathLike[str],
    top_k: int = POOL,
    dense: bool = False,
    metric: Metric | None = None,
    rebuild: bool = False,
    by: By = "object",
) -> DistancesSummary:
    began = time.monotonic()
    if top_k < 1:
        raise UsageError(f"the number of neighbours must be at least 1, not {top_k}")
    if metric is not None and not dense:
        raise UsageError("a metric applies to the dense matrix only: add --dense")
    measure_for(metric, by)
    catalogue = open_store(store).catalogue
    files, index = catalogue.files, catalogue.index
    if not (images := index.images):
        raise CosalError(f"{files.name} holds no images")
    if min(top_k, images - 1) > MOST_NEIGHBOURS:
        raise UsageError(f"at most {MOST_NEIGHBOURS:,} neighbours can be kept, not {top_k:,}")
    if dense:
        dense_format.check_size(files, index)
    summary = DistancesSummary(files.name, top_k=max(top_k, POOL), by=by)
    if executor.is_local and device != "auto":
        choose_device(device)
    update = partial(_Update, index, executor, device, summary)
    try:
        old, record = SavedLists.published(files), None
        if not rebuild and (old.record.get("top_k"), old.by) == (summary.top_k, by):
            # What was saved may be damaged. If it is the parts that are, the next attempt says so.
            with suppress(DamagedError):
                record = update(old).lists()
        record = record or update(SavedLists(files, {})).lists()
        assert record
        summary.images, summary.recall = record["images"], record["recall"]
        if dense:
            update(old).dense(metric, rebuild)
        summary.device, summary.seconds = executor.device, time.monotonic() - began
    finally:
        executor.everywhere(tasks.release)
        executor.end_step()
    return summary


@dataclass
class _Update:
    """From the `old` lists, which may be none, to those of `index`."""

    _index: Index
    _executor: Executor
    _device: DeviceName
    _summary: DistancesSummary
    _old: SavedLists

    def __post_init__(self) -> None:
        self._files, self._derived = self._old.files, DerivedFolder(self._old.files, NEIGHBOURS)

    def lists(self) -> Json | None:
        """The new record, or None if it is better to begin afresh."""
        old, index, summary = self._old, self._index, self._summary
        if old.record.get("version") == results_version(index):
            len(old.table)  # finds missing files
            return old.record
        pieces = pieces_beyond(index, old.segments)
        unseen, total = int(pieces["images"].sum()), index.images
        if old.record and self._is_worn(unseen):
            return None
        pairs = (2 if old.record else 1) * unseen * min(total, MOST_EXACT["cpu"])
        self._expect(pairs * _PAIR_SECONDS + total * _ROW_SECONDS * summary.top_k / POOL)

        with ExitStack() as drafts:
            lists = drafts.enter_context(self._derived.draft("lists"))
            segments = list(old.record.get("segments", []))
            if portions := in_segments(pieces):
                folder = drafts.enter_context(self._derived.draft("vectors"))
                named = {f"{folder}/{n}": portion for n, portion in enumerate(portions)}
                work = [(self._files.location, *each, summary.by) for each in named.items()]
                self._executor.map(tasks.collect_vectors, work)
                segments += named
            record = {
                "version": results_version(index),
                "top_k": summary.top_k,
                "by": summary.by,
                "lists": lists,
                "segments": segments,
                "folders": sorted({lists, *(name.rpartition("/")[0] for name in segments)}),
            }
            if not self._write_lists(SavedLists(self._files, record)):
                return None
            self._derived.publish(record)
        summary.neighbours = "updated" if old.record else "computed"
        return record

    def _is_worn(self, added: int, removed: int = 0) -> bool:
        record = self._old.record
        drift = record["drift"] + max(added, removed)
        extra = len(record["segments"]) - record["images"] // SEGMENT_ROWS
        is_far = drift > MOST_DRIFT * record["images"] or added > MOST_ADDED
        return bool(is_far or extra > MOST_EXTRA_SEGMENTS)

    def _write_lists(self, new: SavedLists) -> bool:
        old, executor, record = self._old, self._executor, new.record
        live = np.zeros(len(new.table), bool)
        live[live_rows(self._index, new.segments)[1]] = True
        images, was_live = int(live.sum()), np.zeros_like(live)
        width = max(min(round(record["top_k"] * (1 + SPARE)), images - 1), 1)
        if old.record:
            was_live[: len(old.live)] = old.live
        added, removed = np.flatnonzero(live & ~was_live), np.flatnonzero(was_live & ~live)
        if old.record and (old.rows.shape[1] != width or self._is_worn(len(added), len(removed))):
            return False

        shortlister = self._shortlister(new, live, width)
        exact = (
            not shortlister
            or images <= MOST_EXACT[executor.device]
            or width > SHORTLIST_SHARE * images
        )
        record |= {
            "images": images,
            "drift": old.record["drift"] + max(len(added), len(removed)) if old.record else 0,
            "index": shortlister and asdict(shortlister.effort),
            "recall": shortlister.effort.recall if shortlister and not exact else None,
        }
        record["recall"] = record["recall"] or old.record.get("recall")
        new.create(live, width, shortlister)
        del shortlister
        plan = tasks.ListPlan(self._files.location, record, old.record, executor.device, exact)
        offers = self._offers(plan, added if old.record else added[:0], new)
        done = executor.map(tasks.list_neighbours, [(plan, *task) for task in enumerate(offers)])
        new.finish(np.concatenate(done))
        self._summary.added, self._summary.removed = len(added), len(removed)
        return True

    def _shortlister(self, new: SavedLists, live: Flags, width: int) -> Shortlister | None:
        if self._old.record.get("index"):
            shortlister = self._old.load_shortlister()
            shortlister.extend(new.table)
            return shortlister
        if live.sum() <= MOST_EXACT["cpu"]:
            return None
        return Shortlister.build(new.table, live, min(width + 1, int(SHORTLIST_SHARE * live.sum())))

    def _offers(self, plan: tasks.ListPlan, added: Rows, new: SavedLists) -> list[Offers]:
        """For each band, the entries that its lists gain."""
        starts = range(0, len(added), OFFERING_ROWS)
        work = [(plan, added[start : start + OFFERING_ROWS]) for start in starts]
        found = self._executor.map(tasks.find_offers, work) if work else []
        none = np.empty(0, np.int32), np.empty(0, np.int64)
        targets, keys = map(np.concatenate, zip(none, *found, strict=True))
        order = np.argsort(targets)
        targets, keys = targets[order], keys[order]
        cuts = np.searchsorted(targets, np.array(new.rows.bands[1:], int) * new.rows.band_rows)
        return list(zip(np.split(targets, cuts), np.split(keys, cuts), strict=True))

    def dense(self, metric: Metric | None, rebuild: bool) -> None:
        files, summary, derived = self._files, self._summary, DerivedFolder(self._files, DENSE)
        name = "custom" if callable(metric) else metric
        wanted, summary.dense = (
            {"version": results_version(self._index), "metric": name, "by": summary.by},
            "unchanged",
        )
        if not (rebuild or callable(metric)) and wanted.items() <= derived.record().items():
            return
        slowness = {None: 1, "chi2": 3, "custom": 500}.get(name, 25)
        self._expect(summary.images**2 * _PAIR_SECONDS * slowness)
        with derived.draft("matrix") as folder:
            draft = dense_format.DenseDraft(folder, measure_for(metric, summary.by)[0])
            starts = range(0, draft.create(files, self._index), dense_format.BLOCK_ROWS)
            plan = files.location, draft, metric, self._executor.device
            self._executor.map(tasks.dense_block, [(*plan, start) for start in starts])
            derived.publish(wanted | draft.finish(files))
        summary.dense = "computed"

    def _expect(self, seconds: float) -> None:
        """Get ready for about this much of one core's work."""
        executor, device = self._executor, self._device
        is_brief = executor.is_local and device != "cuda" and seconds < LEAST_SECONDS
        if not (executor.is_started or is_brief):
            executor.start(device, partial(tasks.check_store, self._files.location), Demand())
            assert executor.client
            executor.say(f"Dashboard: {executor.client.dashboard_link}")

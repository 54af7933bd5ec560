"""The task that workers run: read some groups, analyse them, and write one part."""

import socket
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain

import numpy as np
from distributed.metrics import context_meter

from cosal_dask.analysis import CHUNK, Arrays, Order, within_visible
from cosal_dask.collection import Item, Loaded, time_order, urls
from cosal_dask.engine import worker
from cosal_dask.engine.lanes import Lane
from cosal_dask.engine.reading import Reader, split
from cosal_dask.engine.work import Receipt, Task, unpack
from cosal_dask.errors import CosalError
from cosal_dask.retrieval.descriptors import DISTANCE_ARRAYS
from cosal_dask.retrieval.distance import distance_matrix
from cosal_dask.store.files import open_files
from cosal_dask.store.parts import Label, PartWriter

BATCH_IMAGES = {"cpu": CHUNK, "cuda": 2048}
REMOTE_THREADS = 8  # the fewest that fetch images by URL

Groups = dict[Label, list[Item]]


def compute_part(task: Task) -> Receipt:
    try:
        with closing(_PartMaker(task)) as maker:
            return maker.make()
    except worker.UnfitWorkerError as error:
        raise CosalError(f"a worker on {socket.gethostname()}: {error}") from None


class _PartMaker:
    def __init__(self, task: Task) -> None:
        self._task, brief = task, task.brief
        self._brief = brief
        self._seconds: dict[str, float] = defaultdict(float)
        self._groups = [unpack(work) for work in task.works]
        with self._guarded("start"):
            self._analyser = worker.analyser_for(brief)
        is_remote = urls.is_url(self._groups[0][1][0].location)
        threads = max(worker.decoding_threads(brief), REMOTE_THREADS if is_remote else 1)
        self._reader = Reader(brief.settings.side, brief.file_timeout, threads)
        self._part = PartWriter(open_files(brief.store), brief.recipe)
        # A GPU must not wait for the host, nor a core for the network. A busy core gains nothing.
        self._reading = Lane(brief.device == "cuda" or is_remote)
        self._writing = Lane(brief.device == "cuda")

    def close(self) -> None:
        self._reading.close()
        self._writing.close()

    def make(self) -> Receipt:
        if self._task.is_suspect:
            with self._stage("screen"):
                self._reader.screen([i for _, own, sample in self._groups for i in own + sample])
        began = time.perf_counter()
        batches = self._batches()
        wanted = (list(chain.from_iterable(batch.values())) for batch in batches)
        for batch, loaded in zip(batches, self._reading.ahead(self._read, wanted), strict=True):
            self._add_groups(dict(zip(batch, split(loaded, list(batch.values())), strict=True)))
        for label, items, sample in self._groups:
            if sample:
                self._add_large_group(label, items, sample)
        self._writing.wait()
        with self._guarded("write"):
            worker.check_store(self._brief)
            pieces = self._part.write()
        images = sum(len(items) for _, items, _ in self._groups)
        return Receipt(pieces, images, time.perf_counter() - began, dict(self._seconds))

    def _batches(self) -> list[Groups]:
        """The groups that can be analysed whole, as many at a time as suit the device."""
        batches: list[Groups] = []
        room = 0
        for label, items, sample in self._groups:
            if not sample:
                if len(items) > room:
                    batches.append({})
                    room = BATCH_IMAGES[self._brief.device]
                batches[-1][label] = items
                room -= len(items)
        return batches

    def _add_groups(self, shares: dict[Label, Loaded]) -> None:
        usable = {label: share for label, share in shares.items() if share.items}
        with self._guarded("analyse"):
            orders = [_order(label, share) for label, share in usable.items()]
            pixels = [share.pixels for share in usable.values()]
            found = self._analyser.analyse(pixels, orders)
        results = dict(zip(usable, found, strict=True))

        def keep() -> None:
            with self._stage("distances"):
                distances = {label: _distances([arrays]) for label, arrays in results.items()}
            with self._stage("write"):
                for label, share in shares.items():
                    if label in results:
                        self._append(share, results[label])
                    self._part.end_piece(label, distances.get(label), share.skipped)

        self._writing.behind(keep)

    def _add_large_group(self, label: Label, items: list[Item], sample: list[Item]) -> None:
        """One chunk at a time, so that memory does not grow with the group."""
        standing = worker.sample_for(self._brief, label, lambda: self._read(sample))
        # Results fitted without a file that may yet be read are to be computed again.
        skipped = {skip.id: skip for skip in standing.skipped if skip.retry}
        descriptors = []
        chunks = (items[start : start + CHUNK] for start in range(0, len(items), CHUNK))
        for chunk in self._reading.ahead(self._read, chunks):
            skipped |= {skip.id: skip for skip in chunk.skipped}
            if not chunk.items:
                continue
            order = _order(label, chunk)
            with self._guarded("analyse"):
                if standing.items:
                    found = self._analyser.analyse_chunk(chunk.pixels, standing.pixels, order)
                else:
                    (found,) = self._analyser.analyse([chunk.pixels], [order])
            self._writing.behind(partial(self._stage("write")(self._append), chunk, found))
            if label.pieces == 1:
                descriptors.append({n: found[n].copy() for n in DISTANCE_ARRAYS if n in found})
        with self._stage("distances"):
            distances = _distances(descriptors) if descriptors else None
        self._writing.behind(partial(self._part.end_piece, label, distances, skipped.values()))

    def _read(self, items: Sequence[Item]) -> Loaded:
        with self._stage("read"):
            return self._reader.read(items)

    def _append(self, loaded: Loaded, arrays: Arrays) -> None:
        within_visible(arrays, (loaded.visible.get(item.id) for item in loaded.items))
        self._part.append([item.id for item in loaded.items], {"sizes": loaded.sizes, **arrays})

    @contextmanager
    def _guarded(self, stage: str) -> Iterator[None]:
        with worker.restarting_if_stuck(self._brief), self._stage(stage):
            yield

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        with context_meter.meter(name):
            yield
        self._seconds[name] += time.perf_counter() - began


def _order(label: Label, loaded: Loaded) -> Order | None:
    return time_order([item.id for item in loaded.items]) if label.video else None


def _distances(chunks: Sequence[Arrays]) -> np.ndarray:
    whole = chunks[0]
    if len(chunks) > 1:
        whole = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in whole}
    return distance_matrix(whole, whole)

"""The task that workers run: read some groups, analyse them, and write one part."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from distributed.metrics import context_meter

from cosal_dask.analysis import CHUNK, Arrays, video_times
from cosal_dask.collection import Item, Loaded, frame_numbers
from cosal_dask.engine import worker
from cosal_dask.engine.reading import Reader, split
from cosal_dask.engine.work import Receipt, Task
from cosal_dask.retrieval.descriptors import DISTANCE_ARRAYS
from cosal_dask.retrieval.distance import distance_matrix
from cosal_dask.store.files import open_files
from cosal_dask.store.parts import Label, PartWriter

BATCH_IMAGES = {"cpu": CHUNK, "cuda": 4096}


def compute_part(task: Task) -> Receipt:
    return _PartMaker(task).make()


class _PartMaker:
    def __init__(self, task: Task) -> None:
        self._task, self._brief = task, task.brief
        self._seconds: dict[str, float] = defaultdict(float)
        brief = task.brief
        with self._stage("start"), worker.restarting_if_stuck(brief):
            self._analyser = worker.analyser_for(brief)
        threads = worker.decoding_threads(brief)
        self._reader = Reader(brief.settings.side, brief.file_timeout, threads)
        self._part = PartWriter(open_files(brief.store), brief.recipe)

    def make(self) -> Receipt:
        groups = [(work.label, *work.unpack()) for work in self._task.works]
        if self._task.failures:
            with self._stage("screen"):
                self._reader.screen([i for _, items, sample in groups for i in (*items, *sample)])
        batch: dict[Label, list[Item]] = {}
        images = 0
        for label, items, sample in groups:
            if sample:
                self._add_large_group(label, items, sample)
                continue
            if images + len(items) > BATCH_IMAGES[self._brief.device]:
                self._add_groups(batch)
                batch, images = {}, 0
            batch[label] = items
            images += len(items)
        if batch:
            self._add_groups(batch)
        with self._stage("write"):
            pieces = self._part.write()
        return Receipt(pieces, dict(self._seconds))

    def _add_groups(self, batch: dict[Label, list[Item]]) -> None:
        loaded = self._read([item for items in batch.values() for item in items])
        shares = dict(zip(batch, split(loaded, list(batch.values())), strict=True))
        usable = [label for label, share in shares.items() if share.items]
        with self._analysing():
            times = {key: video_times(shares[key].items, shares[key].pixels) for key in usable}
            found = self._analyser.analyse(
                [shares[label].pixels for label in usable], list(times.values())
            )
        results = dict(zip(usable, found, strict=True))
        with self._stage("distances"):
            distances = {label: _distances([arrays]) for label, arrays in results.items()}
        with self._stage("write"):
            for label, share in shares.items():
                if label in results:
                    self._append(share, results[label])
                judged = label._replace(video=label.video or times.get(label) is not None)
                self._part.end_piece(judged, distances.get(label), share.skipped)

    def _add_large_group(self, label: Label, items: list[Item], sample: list[Item]) -> None:
        """One chunk at a time, so that memory does not grow with the group."""
        standing = worker.sample_for(self._brief, label, lambda: self._read(sample))
        if video_times(standing.items, standing.pixels) is not None:
            label = label._replace(video=True)
        # Results fitted without a file that may yet be read are to be computed again.
        skipped = {skip.id: skip for skip in standing.skipped if skip.retry}
        descriptors = []
        for start in range(0, len(items), CHUNK):
            chunk = self._read(items[start : start + CHUNK])
            skipped |= {skip.id: skip for skip in chunk.skipped}
            if not chunk.items:
                continue
            times = frame_numbers(chunk.items) if label.video else None
            with self._analysing():
                if standing.items:
                    found = self._analyser.analyse_chunk(chunk.pixels, standing.pixels, times)
                else:
                    (found,) = self._analyser.analyse([chunk.pixels], [times])
            with self._stage("write"):
                self._append(chunk, found)
            if label.pieces == 1:
                descriptors.append({n: found[n].copy() for n in DISTANCE_ARRAYS if n in found})
        with self._stage("distances"):
            distances = _distances(descriptors) if descriptors else None
        self._part.end_piece(label, distances, skipped.values())

    def _read(self, items: Sequence[Item]) -> Loaded:
        with self._stage("read"):
            return self._reader.read(items)

    def _append(self, loaded: Loaded, arrays: Arrays) -> None:
        self._part.append([item.id for item in loaded.items], {"sizes": loaded.sizes, **arrays})

    @contextmanager
    def _analysing(self) -> Iterator[None]:
        with worker.restarting_if_stuck(self._brief), self._stage("analyse"):
            yield

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        with context_meter.meter(name):
            yield
        self._seconds[name] += time.perf_counter() - began


def _distances(chunks: Sequence[Arrays]) -> np.ndarray:
    whole = chunks[0]
    if len(chunks) > 1:
        whole = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in whole}
    return distance_matrix(whole, whole)

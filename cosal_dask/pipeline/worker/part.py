"""The task that workers run: read some groups, analyse them, and write one part."""

import os
import socket
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain

import numpy as np

from cosal_dask.analysis.analyser import Arrays, Order, Pointer, within_visible
from cosal_dask.analysis.facts import FACTS, facts_of
from cosal_dask.analysis.references import CHUNK, in_chunks
from cosal_dask.distances.descriptors import DISTANCE_ARRAYS
from cosal_dask.distances.vectors import distance_matrix
from cosal_dask.errors import CosalError
from cosal_dask.host.threads import Stage
from cosal_dask.io import filesystem
from cosal_dask.io.loading import Loaded
from cosal_dask.io.sources.base import Item
from cosal_dask.io.video.frames import time_order
from cosal_dask.pipeline.tasks import PackedPiece, Receipt, RunSpec, unpack
from cosal_dask.pipeline.worker import process
from cosal_dask.pipeline.worker.read import Reader, split
from cosal_dask.store.files import Files
from cosal_dask.store.parts import Label, PartWriter

BATCH_IMAGES = {"cpu": CHUNK, "cuda": 2048}

Groups = dict[Label, list[Item]]


def compute_part(spec: RunSpec, pieces: list[PackedPiece], is_suspect: bool) -> Receipt:
    """If a worker has died with this task, its files are first tried in another process."""
    try:
        with closing(_PartMaker(spec, pieces)) as maker:
            return maker.make(is_suspect)
    except process.UnfitWorkerError as error:
        raise CosalError(f"a worker on {socket.gethostname()}: {error}") from None


class _PartMaker:
    def __init__(self, spec: RunSpec, pieces: list[PackedPiece]) -> None:
        self._spec = spec
        self._seconds: dict[str, float] = defaultdict(float)
        self._groups = list(map(unpack, pieces))
        self._hints = {group.label: group.hints for group in self._groups if group.hints}
        with self._guarded("start"):
            self._analyser = process.analyser_of(spec)
        fetching = filesystem.of(self._groups[0].items[0].location).threads // 2
        cores = process.decoding_cores(spec)
        processes = cores if spec.device == "cuda" and os.name == "posix" else 0
        self._reader = Reader(
            spec.settings.side, spec.file_timeout, max(cores, fetching), processes
        )
        self._part = PartWriter(Files(spec.store), spec.recipe)
        # A GPU must not wait for the host, nor a core for the network. A busy core gains nothing.
        self._reading = Stage(spec.device == "cuda" or fetching > 0)
        self._writing = Stage(spec.device == "cuda")

    def close(self) -> None:
        self._reading.close()
        self._writing.close()

    def make(self, is_suspect: bool) -> Receipt:
        if is_suspect:
            with self._stage("screen"):
                self._reader.screen([i for _, own, sample, _ in self._groups for i in own + sample])
        began = time.perf_counter()
        batches = self._batches()
        wanted = (list(chain.from_iterable(batch.values())) for batch in batches)
        for batch, loaded in zip(batches, self._reading.ahead(self._read, wanted), strict=True):
            self._add_groups(dict(zip(batch, split(loaded, list(batch.values())), strict=True)))
        for label, items, sample, _ in self._groups:
            if sample:
                self._add_large_group(label, items, sample)
        self._writing.wait()
        with self._guarded("write"):
            process.check_store(self._spec)
            pieces = self._part.write()
        images = sum(len(items) for _, items, *_ in self._groups)
        return Receipt(pieces, images, time.perf_counter() - began, dict(self._seconds))

    def _batches(self) -> list[Groups]:
        """The groups that can be analysed whole, as many at a time as suit the device."""
        batches: list[Groups] = []
        room = 0
        for label, items, sample, _ in self._groups:
            if not sample:
                if len(items) > room:
                    batches.append({})
                    room = BATCH_IMAGES[self._spec.device]
                batches[-1][label] = items
                room -= len(items)
        return batches

    def _add_groups(self, shares: dict[Label, Loaded]) -> None:
        usable = {label: share for label, share in shares.items() if share.items}
        with self._guarded("analyse"):
            orders = [_order(label, share) for label, share in usable.items()]
            pixels = [share.pixels for share in usable.values()]
            found = self._analyser.analyse(pixels, orders, None, list(map(self._pointers, usable)))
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
        references = process.sample_for(self._spec, label, lambda: self._read(sample))
        # Results fitted without a file that may yet be read are to be computed again.
        skipped = {skip.id: skip for skip in references.skipped if skip.retry}
        descriptors, pointers = [], self._pointers(label)
        for chunk in self._reading.ahead(self._read, in_chunks(items)):
            skipped |= {skip.id: skip for skip in chunk.skipped}
            if not chunk.items:
                continue
            order = _order(label, chunk)
            with self._guarded("analyse"):
                (found,) = self._analyser.analyse(
                    [chunk.pixels], [order], references.pixels, [pointers]
                )
            self._writing.behind(partial(self._stage("write")(self._append), chunk, found))
            if label.pieces == 1:
                descriptors.append({n: found[n].copy() for n in DISTANCE_ARRAYS if n in found})
        with self._stage("distances"):
            distances = _distances(descriptors) if descriptors else None
        self._writing.behind(partial(self._part.end_piece, label, distances, skipped.values()))

    def _pointers(self, label: Label) -> list[Pointer]:
        """A hint on an image that cannot be read counts for nothing; that image is skipped."""
        if not (hints := self._hints.get(label)):
            return []
        loaded = self._reader.read(list(dict.fromkeys(item for item, _ in hints)))
        rows = {item.id: row for row, item in enumerate(loaded.items)}
        found = ((hint, rows[item.id]) for item, hint in hints if item.id in rows)
        return [Pointer.of(h, loaded.pixels[row], tuple(loaded.sizes[row])) for h, row in found]

    def _read(self, items: Sequence[Item]) -> Loaded:
        with self._stage("read"):
            return self._reader.read(items)

    def _append(self, loaded: Loaded, arrays: Arrays) -> None:
        within_visible(arrays, (loaded.visible.get(item.id) for item in loaded.items))
        facts = facts_of(arrays["maps"], arrays["masks"], arrays["presence"], loaded.sizes)
        ids = [item.id for item in loaded.items]
        self._part.append(ids, {"sizes": loaded.sizes, FACTS: facts, **arrays})

    @contextmanager
    def _guarded(self, stage: str) -> Iterator[None]:
        with process.restarting_if_stuck(self._spec), self._stage(stage):
            yield

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        from cosal_dask.cluster.dashboard import meter  # a driver with no work needs no Dask

        began = time.perf_counter()
        with meter(name):
            yield
        self._seconds[name] += time.perf_counter() - began


def _order(label: Label, loaded: Loaded) -> Order | None:
    return time_order([item.id for item in loaded.items]) if label.video else None


def _distances(chunks: Sequence[Arrays]) -> np.ndarray:
    whole = chunks[0]
    if len(chunks) > 1:
        whole = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in whole}
    return distance_matrix(whole, whole)

"""Working through an export's portions: here, or on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain
from typing import Any

from cosal_dask.analysis.facts import FACTS
from cosal_dask.cluster.config import Demand
from cosal_dask.cluster.executor import Executor
from cosal_dask.cluster.tasks import Finished, Task
from cosal_dask.errors import CosalError
from cosal_dask.export.folder import OutputFolder
from cosal_dask.export.formats import FORMATS, Noted
from cosal_dask.export.options import Options
from cosal_dask.export.outcome import Exported
from cosal_dask.export.pictures import Renderer, read_ahead
from cosal_dask.export.portions import PORTION_IMAGES, Done, Portion, Receipts, cut
from cosal_dask.io import outputs
from cosal_dask.io.sources.base import Item, Source
from cosal_dask.kernels import Device, DeviceName
from cosal_dask.store import Store
from cosal_dask.store.commit.log import read_root
from cosal_dask.store.files import Files
from cosal_dask.store.walk import StoredImage

TASK_IMAGES = 256
_PARTIAL = "part of "  # before the key of a portion that left an image out, and so is not done
Items = dict[str, Item | str]  # by id: where its pixels are, or why they cannot be found


@dataclass
class ExportJob:
    store: Store
    folder: OutputFolder
    source: Source | None
    options: Options
    threads: int | None
    progress: Callable[[], object]

    def run(self, executor: Executor | None, rebuild: bool) -> Exported:
        chosen, folder, outcome = FORMATS[self.options.what], self.folder, Exported()
        rename = chosen.rename(self.store, folder.folds_case)
        portions = list(cut(self.store, self.options, folder.folds_case, rename))

        def files_of(some: Sequence[Portion]) -> Iterator[str]:
            return (chosen.file.format(n) for each in some if chosen.file for n in each.names)

        receipts = Receipts(folder, self.options.what)
        whole = (each for each in portions if all(map(folder.holds, files_of([each]))))
        done = receipts.find(set() if rebuild else {each.key for each in whole})
        waiting = [each for each in portions if each.key not in done]
        folder.claim(files_of(waiting), self.options.what)
        chosen.claim(folder, self.store)
        outcome.left_over = folder.left_over(files_of(portions), self.options.what)
        folder.mark()
        receipts.strike_out_others(done)
        outcome.unchanged = sum(len(each.ids) for each in portions if each.key in done)
        self._advance(outcome.unchanged)
        for keys, receipt, skipped in self._results(waiting, executor):
            done |= dict.fromkeys(keys, receipt)
            outcome.skipped |= skipped
        noted = _noted(portions, done, receipts, outcome)
        if chosen.finish and len(outcome.skipped) < len(self.store.ids):
            chosen.finish(folder, self.store, self.source, noted)
        for _ in noted:
            pass
        return outcome

    def _advance(self, images: int) -> None:
        for _ in range(images):
            self.progress()

    def _results(self, waiting: list[Portion], executor: Executor | None) -> Iterator[Any]:
        if executor is None or not waiting:
            tasks = self._tasks(waiting, TASK_IMAGES)
            yield from (export_portions(*each, self.threads, self.progress) for each in tasks)
            return
        check = partial(_check, self.store.files.location, self.folder.root)
        executor.start(
            "cpu" if executor.is_local else "auto", check, Demand(len(waiting), is_brief=True)
        )
        # Small enough for all workers to finish together.
        share = sum(len(each.ids) for each in waiting) // (16 * executor.workers_per_host)
        tasks = self._tasks(waiting, min(max(share, 1), TASK_IMAGES))
        sent = (Task("export", export_portions, (*each, self.threads or 1)) for each in tasks)
        try:
            with closing(executor.run(lambda: next(sent, None))) as happenings:
                for event in chain.from_iterable(happenings):
                    ids = [id for each in event.task.arguments[2] for id in each.ids]
                    if isinstance(event, Finished):
                        self._advance(len(ids))
                        yield event.result
                    elif event.is_final:
                        yield [], "", dict.fromkeys(ids, f"its task failed: {event.cause}")
        finally:
            executor.end_step()

    def _tasks(
        self, portions: list[Portion], images: int
    ) -> Iterator[tuple[str, Options, list[Portion], Items, bool]]:
        images = min(images, PORTION_IMAGES // 8) if self.options.refine else images
        start = count = 0
        for stop, portion in enumerate(portions, 1):
            if (count := count + len(portion.ids)) >= images or stop == len(portions):
                some, start, count = portions[start:stop], stop, 0
                items = (
                    {id: self._item(id) for each in some for id in each.ids} if self.source else {}
                )
                yield self.folder.root, self.options, some, items, FACTS in self.store.arrays

    def _item(self, id: str) -> Item | str:
        assert self.source
        try:
            return self.source.find(id)
        except CosalError as error:
            return str(error)


def _noted(
    portions: list[Portion], done: dict[str, str], receipts: Receipts, outcome: Exported
) -> Iterator[Noted]:
    """Each exported image in the store's order, counted as it goes by."""
    read = lru_cache(16)(receipts.read)
    for portion in (each for each in portions if each.key in done):
        own = read(done[portion.key])
        found = own.get(portion.key) or own[_PARTIAL + portion.key]
        for id, name, result in zip(portion.ids, portion.names, found, strict=True):
            if result is not None:
                outcome.written += 1
                outcome.empty += not result[0]
                yield portion.group, id, name, result[1]


def export_portions(
    location: str,
    options: Options,
    portions: list[Portion],
    items: Items,
    has_facts: bool,
    threads: int | None,
    progress: Callable[[], object] = lambda: None,
) -> tuple[list[str], str, dict[str, str]]:
    """Returns the portions' keys, the receipt that has them, and the images left out."""
    folder, write, outcome = OutputFolder(location), FORMATS[options.what].write, Exported()

    def find(id: str) -> Item:
        if isinstance(item := items[id], str):
            raise CosalError(item)
        return item

    def work(result: StoredImage) -> tuple[tuple[str, str], Any]:
        assert write
        return (result.group, result.id), write(Renderer(find, options), result, folder)

    def with_frame(result: StoredImage) -> StoredImage:
        item = items.get(result.id)
        return replace(result, frame=read_ahead(item)) if isinstance(item, Item) else result

    results = (
        (each.id, with_frame(each)) for each in _read(portions, options, bool(items), has_facts)
    )
    found, done = dict(outcome.each(work, results, threads, progress)), Done()
    for portion in portions:
        own = [found.get((portion.group, id)) for id in portion.ids]
        done[_PARTIAL * (None in own) + portion.key] = own
    receipt = Receipts(folder, options.what).add(done)
    return [portion.key for portion in portions], receipt, outcome.skipped


def _read(
    portions: list[Portion], options: Options, reads_images: bool, has_facts: bool
) -> Iterator[StoredImage]:
    """Portions that follow each other in a part are read together."""
    names = ["sizes", "presence", *[FACTS] * has_facts, *["maps"] * (options.what == "maps")]
    names += ["masks"] * (options.what != "maps" or reads_images) + ["thumbnails"] * reads_images
    runs: list[list[Portion]] = []
    for each in portions:
        if runs and (runs[-1][-1].block.part, runs[-1][-1].rows.stop) == (
            each.block.part,
            each.start,
        ):
            runs[-1].append(each)
        else:
            runs.append([each])
    for run in runs:
        stored = run[0].block.read(names, slice(run[0].start, run[-1].rows.stop))
        labels = [(e.group, *pair) for e in run for pair in zip(e.ids, e.names, strict=True)]
        hints = [hint for each in run for hint in each.hints]
        for row, (label, size) in enumerate(zip(labels, stored.pop("sizes").tolist(), strict=True)):
            arrays = {name: values[row] for name, values in stored.items()}
            yield StoredImage(*label, tuple(size), arrays, hint=hints[row])


def _check(store: str, folder: str, device: DeviceName) -> Device:
    if read_root(files := Files(store)) is None:
        raise CosalError(f"cannot see the store {files.name}")
    if outputs.MARKER not in (output := Files(folder)).names(""):
        raise CosalError(f"cannot see the folder {output.name}")
    return "cpu"

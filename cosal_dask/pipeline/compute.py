"""Bringing a claimed store up to date: cutting the backlog into tasks, and publishing parts."""

import os
import socket
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial

from cosal_dask import __version__
from cosal_dask.analysis.analyser import device_for
from cosal_dask.cluster.config import Demand
from cosal_dask.cluster.executor import Executor
from cosal_dask.cluster.tasks import Event, Failed, Finished, Task
from cosal_dask.errors import CosalError
from cosal_dask.host.threads import cores
from cosal_dask.io.sources.base import Group, ListingError, Skipped, Source
from cosal_dask.pipeline.config import Job
from cosal_dask.pipeline.listing import Adapter, on_workers
from cosal_dask.pipeline.plan import Planner
from cosal_dask.pipeline.progress import Progress
from cosal_dask.pipeline.summary import LISTED, Summary
from cosal_dask.pipeline.tasks import PartTask, Receipt, RunSpec, unpack
from cosal_dask.pipeline.worker import process
from cosal_dask.pipeline.worker.part import compute_part
from cosal_dask.store.commit.writer import StoreWriter
from cosal_dask.store.parts import Piece

# The listing gets this long, or this far, to tell a small job from a large one.
SIZING_SECONDS = 5
SIZING_IMAGES = 20_000
MANY_IMAGES = 1_000_000  # what a job is taken to have if its listing goes on
BRIEF_IMAGES = 1000  # of `fused`: a few seconds
MOST_CORES = 8  # for one CPU worker: each may hold a whole photo

TASK_SECONDS = 4  # long beside a task's overhead; short beside what a fault may cost
FEWEST_IMAGES = {"cpu": 16, "cuda": 512}  # that are worth a task
FIRST_IMAGES = {"cpu": 64, "cuda": 2048}  # before any rate is known
MOST_IMAGES = {"cpu": 2048, "cuda": 16384}
HOPELESS_GROUPS = 50  # failing for good in a row: the fault is not theirs


class Computation:
    def __init__(
        self,
        job: Job,
        writer: StoreWriter,
        summary: Summary,
        executor: Executor,
        adapt: Adapter | None = None,
    ) -> None:
        self._adapt = adapt or Adapter()
        self._job, self._writer, self._summary, self._executor = job, writer, summary, executor
        self._progress = Progress(summary, executor.visible)
        self._recent: deque[Receipt] = deque(maxlen=8)
        self._failures: dict[str, list[Skipped]] = defaultdict(list)
        self._hopeless: list[str] = []  # why the groups given up since the last success failed

    def run(self, groups: Iterable[Group], source: Source | None = None) -> list[ListingError]:
        """Compute and publish the new and changed groups. Returns why the listing was given up.

        What `groups` leaves of `source` is listed on the workers.
        """
        how = self._executor, self._writer.recipe.key, self._adapt
        rest = on_workers(source, *how) if source else ()
        with closing(
            Planner(self._job, map(self._adapt, groups), rest, self._writer, self._summary)
        ) as self._planner:
            if (images := self._size_up()) != 0:
                self._dispatch(self._start_workers(images))
                self._executor.end_step()
            if self._hopeless and not (self._recent or self._summary.images_unchanged):
                raise CosalError(f"every group failed, the last as {self._hopeless[-1]}")
            self._publish([])
            return self._planner.errors

    def _size_up(self) -> int | None:
        """How many images there are to compute, or None if there are many."""
        deadline = time.monotonic() + SIZING_SECONDS
        while not self._planner.is_done(wait=0.1):
            self._summary.tick()
            self._progress.note_listing()
            waiting = self._planner.backlog.images
            if waiting and time.monotonic() > deadline:
                return None
            if waiting >= SIZING_IMAGES and not self._device_depends_on_rest(waiting):
                return None
        return self._planner.backlog.images

    def _device_depends_on_rest(self, images: int) -> bool:
        if not self._executor.is_local:
            return False
        choose = partial(device_for, self._job.settings, self._executor.usable(self._job.device))
        return choose(images) != choose(MANY_IMAGES)

    def _start_workers(self, images: int | None) -> RunSpec:
        job, executor, recipe = self._job, self._executor, self._writer.recipe
        spec = RunSpec(
            self._writer.files.location,
            self._summary.run,
            recipe.key,
            job.settings,
            recipe.revision,
            job.file_timeout_seconds,
            __version__,
            (socket.gethostname(), os.getpid()),
            () if executor.is_local else tuple(filter(process.is_visible, self._planner.examples)),
        )
        demand = Demand(worker_bytes=job.settings.worker_bytes)
        if images:
            cost = images * job.settings.cost
            tasks = min(self._planner.pieces, -(-cost // FEWEST_IMAGES["cpu"]))
            demand = replace(demand, tasks=tasks, is_brief=cost < BRIEF_IMAGES)
        device = executor.usable(job.device)
        if executor.is_local:
            device = device_for(job.settings, device, images or MANY_IMAGES)
        executor.start(device, partial(process.check_fitness, spec), demand)
        # A job of few groups leaves cores to spare, unless its workers were counted out for it.
        spare = executor.is_local and not job.cluster.workers
        share = min(max(cores() // executor.workers_per_host, 1), MOST_CORES) if spare else 1
        return replace(
            spec, device=executor.device, workers_per_host=executor.workers_per_host, cores=share
        )

    def _dispatch(self, spec: RunSpec) -> None:
        from cosal_dask.cluster.dashboard import showing_job

        summary, executor = self._summary, self._executor
        summary.tick()
        summary.device, summary.startup_seconds = spec.device, summary.seconds
        happenings = executor.run(partial(self._next_task, spec), self._planner.is_done)
        page = showing_job(
            executor, (f"cosal {summary.store}", f"run {summary.run}"), summary.to_record
        )
        with page as update_page, closing(self._progress), closing(happenings):
            for events in happenings:
                self._note(events)
                summary.workers = executor.workers
                summary.tick()
                summary.computing_seconds = round(summary.seconds - summary.startup_seconds, 3)
                self._progress.update()
                update_page()

    def _next_task(self, spec: RunSpec) -> Task | None:
        backlog, is_listed, device = self._planner.backlog, self._planner.is_done(), spec.device
        cost = spec.settings.cost if device == "cpu" else 1
        size = FIRST_IMAGES[device] / cost
        if self._recent:
            seconds = sum(receipt.seconds for receipt in self._recent)
            size = TASK_SECONDS * sum(r.images_tried for r in self._recent) / max(seconds, 1e-6)
        if is_listed and self._executor.workers > 1:
            # Ever smaller tasks, so that all workers finish together.
            size = min(size, backlog.images / (3 * self._executor.threads))
        images = int(min(max(size, FEWEST_IMAGES[device] / cost, 1), MOST_IMAGES[device]))
        # While the listing lags, wait for a full task unless a worker is idle.
        if not backlog.images or (
            backlog.images < images and self._executor.is_busy and not is_listed
        ):
            return None
        return PartTask(spec.settings.method, compute_part, (spec, backlog.take(images)))

    def _note(self, events: list[Event]) -> None:
        receipts = [event.result for event in events if isinstance(event, Finished)]
        for receipt in receipts:
            self._hopeless.clear()
            self._recent.append(receipt)
            self._summary.add(receipt)
        self._publish([piece for receipt in receipts for piece in receipt.pieces])
        for event in events:
            if isinstance(event, Failed):
                self._summary.failed_tasks += 1
                if event.is_final:
                    self._set_aside(event)

    def _publish(self, pieces: list[Piece]) -> None:
        resumed, summary = self._planner.resumed, self._summary
        pieces = pieces + [resumed.popleft() for _ in range(len(resumed))]
        change = self._writer.publish(pieces)
        summary.groups += sum(piece.label.piece == 0 for piece in change.pieces)
        summary.groups_held += len(change.failed)
        for piece in pieces if len(summary.skipped) < LISTED else ():
            for skip in piece.skipped[: max(LISTED - len(summary.skipped), 0)]:
                summary.skipped.append({"group": piece.label.group, **asdict(Skipped(*skip))})

    def _set_aside(self, failure: Failed) -> None:
        label, items, *_ = unpack(failure.task.arguments[1][0])
        # Several pieces of one huge group may fail.
        skipped = self._failures[label.group]
        skipped += [Skipped(item.id, f"its group failed: {failure.cause}", True) for item in items]
        self._writer.record_failure(label.group, skipped)
        self._summary.images_tried += len(items)
        self._summary.images_skipped += len(items)
        self._hopeless.append(failure.cause)
        if len(self._hopeless) >= HOPELESS_GROUPS:
            raise CosalError(
                f"{HOPELESS_GROUPS} groups in a row failed, the last as {failure.cause}"
            )

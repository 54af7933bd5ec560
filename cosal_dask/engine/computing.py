"""Bringing a claimed store up to date. Dask is imported, and a cluster started, only for work."""

import os
import socket
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from cosal_dask import __version__
from cosal_dask.analysis import device_for
from cosal_dask.collection import Group, ListingError, Skipped
from cosal_dask.engine.job import Job
from cosal_dask.engine.planning import Planner
from cosal_dask.engine.progress import Progress
from cosal_dask.engine.summary import LISTED, Summary
from cosal_dask.engine.work import FEWEST_IMAGES, Brief
from cosal_dask.kernels import DeviceName, choose_device
from cosal_dask.store.parts import Piece
from cosal_dask.store.writer import StoreWriter

if TYPE_CHECKING:
    from distributed import Client

# The listing gets this long, or this far, to tell a small job from a large one.
SIZING_SECONDS = 5
SIZING_IMAGES = 20_000
MOST_CORES = 8  # for one CPU worker: each may hold a whole photo


class Workers:
    """A job's cluster. A local one is made to measure for each step; any other serves them all."""

    def __init__(self, job: Job, client: "Client | None") -> None:
        self.client, self._job = client, job
        self.are_local = client is None and job.cluster.kind == "local"
        self._stack = ExitStack()

    @contextmanager
    def ready(self, device: DeviceName, tasks: int | None) -> Iterator["Client"]:
        from distributed.system import MEMORY_LIMIT

        from cosal_dask.engine.clusters import connect

        if self.are_local:
            fitting = max(MEMORY_LIMIT // self._job.settings.worker_bytes, 1)
            tasks = min(tasks or fitting, fitting)
            with connect(self._job.cluster, device, tasks) as client:
                yield client
        else:
            yield self.connect()

    def connect(self) -> "Client":
        """The client of the cluster that serves all steps."""
        from cosal_dask.engine.clusters import connect, wait_for_workers

        cluster = self._job.cluster
        if self.client is None:
            self.client = self._stack.enter_context(connect(cluster, self._job.device))
        wait_for_workers(self.client, 1, cluster.wait_seconds)
        return self.client

    def close(self) -> None:
        self._stack.close()


class Computation:
    def __init__(
        self, job: Job, writer: StoreWriter, summary: Summary, workers: Workers, visible: bool
    ) -> None:
        self._job, self._writer, self._summary, self._workers = job, writer, summary, workers
        self._progress = Progress(summary, visible)
        self._failures: dict[str, list[Skipped]] = defaultdict(list)

    def run(self, groups: Iterable[Group]) -> list[ListingError]:
        """Compute and publish the new and changed groups. Returns why the listing was given up."""
        with closing(Planner(self._job, groups, self._writer, self._summary)) as self._planner:
            images = self._size_up()
            if images != 0:
                device, effort = self._job.device, images and images * self._job.settings.effort
                if self._workers.are_local:
                    device = device_for(self._job.settings, device, images)
                tasks = effort and min(self._planner.works, -(-effort // FEWEST_IMAGES["cpu"]))
                with self._workers.ready(device, tasks) as client:
                    self._dispatch(client, self._brief(client, device))
            self._publish([])
            return self._planner.errors

    def _size_up(self) -> int | None:
        """How many images there are to compute, or None if there are many."""
        deadline = time.monotonic() + SIZING_SECONDS
        while not self._planner.is_done(wait=0.1):
            self._summary.tick()
            self._progress.note_listing()
            waiting = self._planner.backlog.images
            if waiting >= SIZING_IMAGES or (waiting and time.monotonic() > deadline):
                return None
        return self._planner.backlog.images

    def _dispatch(self, client: "Client", brief: Brief) -> None:
        from distributed import span

        from cosal_dask.engine.dashboard import JobPage
        from cosal_dask.engine.dispatch import Dispatcher

        summary = self._summary
        summary.tick()
        summary.device, summary.startup_seconds = brief.device, summary.seconds
        page = JobPage(client, summary)
        for name, link in zip(("Dashboard", "This job"), page.links, strict=False):
            self._progress.say(f"{name}: {link}")

        def show() -> None:
            summary.tick()
            summary.computing_seconds = round(summary.seconds - summary.startup_seconds, 3)
            self._progress.update()
            page.update()

        patience = self._job.cluster.wait_seconds
        dispatcher = Dispatcher(
            client, brief, self._planner, summary, self._publish, self._set_aside, patience
        )
        state = "stopped"
        try:
            with span(f"cosal {summary.store}", f"run {summary.run}"), closing(self._progress):
                dispatcher.run(show)
            state = "computed"
        finally:
            page.update(state)

    def _brief(self, client: "Client", device: DeviceName) -> Brief:
        from dask.system import CPU_COUNT

        from cosal_dask.engine.preflight import check_workers
        from cosal_dask.engine.worker import is_visible

        job, writer = self._job, self._writer
        brief = Brief(
            writer.files.location,
            self._summary.run,
            writer.recipe.key,
            job.settings,
            writer.recipe.revision,
            job.file_timeout_seconds,
            __version__,
            (socket.gethostname(), os.getpid()),
        )
        if not self._workers.are_local:
            examples = tuple(filter(is_visible, self._planner.examples))
            return check_workers(client, replace(brief, examples=examples), device)
        count = len(client.nthreads())
        # A job of few groups leaves cores to spare, unless its workers were counted out for it.
        cores = 1 if job.cluster.workers else min(max(CPU_COUNT // count, 1), MOST_CORES)
        return replace(brief, device=choose_device(device), workers_per_host=count, cores=cores)

    def _publish(self, pieces: list[Piece]) -> None:
        resumed, summary = self._planner.resumed, self._summary
        pieces = pieces + [resumed.popleft() for _ in range(len(resumed))]
        change = self._writer.publish(pieces)
        summary.groups += sum(piece.label.piece == 0 for piece in change.pieces)
        summary.groups_held += len(change.failed)
        for piece in pieces if len(summary.skipped) < LISTED else ():
            for skip in piece.skipped[: max(LISTED - len(summary.skipped), 0)]:
                summary.skipped.append({"group": piece.label.group, **asdict(Skipped(*skip))})

    def _set_aside(self, group: str, skipped: list[Skipped]) -> None:
        # Several pieces of one huge group may fail.
        self._failures[group] += skipped
        self._writer.record_failure(group, self._failures[group])

"""One run, from start to end. Dask is imported, and a cluster started, only if there is work."""

import os
import socket
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict
from itertools import chain
from typing import TYPE_CHECKING, Any

from cosal_dask import __version__
from cosal_dask.analysis import check_available
from cosal_dask.collection import Group, Skipped, Source, describe_error, open_source
from cosal_dask.engine.job import Job, PathLike, make_job
from cosal_dask.engine.planning import Planner, each_alone
from cosal_dask.engine.progress import Progress
from cosal_dask.engine.settling import settle
from cosal_dask.engine.summary import LISTED, Summary
from cosal_dask.engine.work import Brief
from cosal_dask.errors import UsageError
from cosal_dask.kernels import choose_device
from cosal_dask.settings import Method
from cosal_dask.store.claim import check_destination
from cosal_dask.store.files import open_files
from cosal_dask.store.log import Recipe
from cosal_dask.store.parts import Piece
from cosal_dask.store.writer import StoreWriter

if TYPE_CHECKING:
    from distributed import Client

# The listing gets this long, or this far, to tell a small job from a large one.
SIZING_SECONDS = 5
SIZING_IMAGES = 20_000


def run(
    source: PathLike,
    store: PathLike,
    method: Method | None = None,
    client: "Client | None" = None,
    *,
    progress: bool = True,
    **options: Any,
) -> Summary:
    """Compute the new and changed groups of `source` into `store`; `method` defaults to "fused".

    It runs on `client` if one is given, and else on a cluster of its own. `options` are the keys
    of a job file (`workers=4`, `prune=True`) and the fields of `Settings` (`smoothness=1.0`).
    Files that cannot be used are listed in the result's `skipped`, and raise nothing.
    """
    if client is not None and any(options.get(key) for key in ("cluster", "scheduler", "workers")):
        raise UsageError("give a client, or the cluster to start, not both")
    return run_job(make_job(source=source, store=store, method=method, **options), client, progress)


def run_job(job: Job, client: "Client | None" = None, progress: bool = True) -> Summary:
    files = open_files(job.store)
    source = open_source(
        job.source, [files.location], job.group_by == "folder", job.settings.frame_step
    )
    summary = Summary(source.name, files.name, job.settings.method)
    check_destination(files)
    model = check_available(job.settings) or ""
    if job.device == "cuda" and client is None and job.cluster.kind == "local":
        choose_device(job.device)
    groups = _groups(job, source)
    first = next(groups)  # an empty source is refused before anything is written

    recipe = Recipe.of(job.settings, job.group_by, f"{job.settings.revision} {model}".strip())
    writer = StoreWriter(files, recipe, source.name, job.overwrite, summary.to_record)
    summary.run = writer.claim.identity["run"]
    ending: dict[str, str] = {}
    try:
        with closing(_Run(job, writer, summary, client, progress)) as running:
            running.compute(chain([first], groups))
            settle(job, writer, source.errors, summary)
            running.follow_up()
        ending = {"state": "failed" if summary.undone else "finished"}
    except KeyboardInterrupt:
        ending = {"state": "interrupted"}
        raise
    except BaseException as error:
        ending = {"state": "failed", "error": describe_error(error)}
        raise
    finally:
        summary.tick()
        writer.claim.release(**ending)
    return summary


def _groups(job: Job, source: Source) -> Iterator[Group]:
    if job.group_by == "similarity":
        raise UsageError("grouping by similarity is not available")
    return each_alone(source.groups()) if job.group_by == "none" else source.groups()


class _Run:
    def __init__(
        self,
        job: Job,
        writer: StoreWriter,
        summary: Summary,
        client: "Client | None",
        visible: bool,
    ) -> None:
        self._job, self._writer, self._summary, self._client = job, writer, summary, client
        self._is_local = client is None and job.cluster.kind == "local"
        self._progress = Progress(summary, visible)
        self._failures: dict[str, list[Skipped]] = defaultdict(list)
        self._stack = ExitStack()

    def close(self) -> None:
        self._stack.close()

    def compute(self, groups: Iterator[Group]) -> None:
        with closing(Planner(groups, self._writer, self._summary)) as planner:
            self._planner = planner
            images = self._size_up(planner)
            if images != 0:
                self._dispatch(planner, images)
            self._publish([])

    def follow_up(self) -> None:
        pass

    def _size_up(self, planner: Planner) -> int | None:
        """How many images there are to compute, or None if there are many."""
        deadline = time.monotonic() + SIZING_SECONDS
        while not planner.is_done(wait=0.1):
            self._summary.tick()
            waiting = planner.backlog.images
            if waiting >= SIZING_IMAGES or (waiting and time.monotonic() > deadline):
                return None
        return planner.backlog.images

    def _connect(self, images: int | None) -> "Client":
        from cosal_dask.engine.clusters import connect, wait_for_workers

        job = self._job
        if self._client is None:
            self._client = self._stack.enter_context(connect(job.cluster, job.device, images))
        wait_for_workers(self._client, 1, job.cluster.wait_seconds)
        return self._client

    def _dispatch(self, planner: Planner, images: int | None) -> None:
        from distributed import span

        from cosal_dask.engine.dashboard import JobPage
        from cosal_dask.engine.dispatch import Dispatcher

        job, summary = self._job, self._summary
        client = self._connect(images)
        brief = self._brief(client, planner, images)
        summary.tick()
        summary.device, summary.startup_seconds = brief.device, summary.seconds
        page = JobPage(client, summary)
        if client.dashboard_link:
            own = f" (this job: {page.link})" if page.link else ""
            self._progress.say(f"Dashboard: {client.dashboard_link}{own}")

        def show() -> None:
            summary.tick()
            self._progress.update()
            page.update()

        dispatcher = Dispatcher(
            client,
            brief,
            planner,
            summary,
            self._publish,
            self._set_aside,
            job.cluster.wait_seconds,
        )
        with span(f"cosal {summary.store}", f"run {summary.run}"), closing(self._progress):
            dispatcher.run(show)
        page.update("computed")

    def _brief(self, client: "Client", planner: Planner, images: int | None) -> Brief:
        from cosal_dask.engine.preflight import check_workers, is_visible

        job, store = self._job, self._writer.files.location
        if self._is_local:
            device, sharing = choose_device(job.device, images), len(client.nthreads())
        else:
            items = planner.example.unpack()[0][:10] if planner.example else []
            image = next((item.location for item in items if is_visible(item.location)), None)
            device, sharing = check_workers(client, store, image, job.settings, job.device)
        driver = (socket.gethostname(), os.getpid())
        recipe, timeout = self._writer.recipe.key, job.file_timeout_seconds
        return Brief(store, recipe, job.settings, device, timeout, __version__, driver, sharing)

    def _publish(self, pieces: list[Piece]) -> None:
        resumed, summary = self._planner.resumed, self._summary
        pieces = pieces + [resumed.popleft() for _ in range(len(resumed))]
        change = self._writer.publish(pieces)
        summary.groups += sum(piece.label.piece == 0 for piece in change.pieces)
        for piece in pieces:
            for skip in piece.skipped[: max(LISTED - len(summary.skipped), 0)]:
                summary.skipped.append({"group": piece.label.group, **asdict(Skipped(*skip))})

    def _set_aside(self, group: str, skipped: list[Skipped]) -> None:
        # Several pieces of one huge group may fail.
        self._failures[group] += skipped
        self._writer.record_failure(group, self._failures[group])

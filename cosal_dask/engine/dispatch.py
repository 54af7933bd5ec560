"""Keeping a cluster fed with tasks, publishing what they make, and dealing with those that fail."""

import time
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Client, Future, KilledWorker

from cosal_dask.collection import Skipped, describe_error
from cosal_dask.engine.planning import Planner
from cosal_dask.engine.summary import Summary
from cosal_dask.engine.tasks import compute_part
from cosal_dask.engine.work import Brief, Receipt, Task
from cosal_dask.errors import CosalError
from cosal_dask.store.parts import Piece

TASK_SECONDS = 4  # long beside a task's overhead; short beside what a fault may cost
FEWEST_IMAGES = {"cpu": 32, "cuda": 512}
MOST_IMAGES = {"cpu": 2048, "cuda": 16384}
LAST_ATTEMPT = 2  # after this many failures, a group is tried once more with nothing beside it
HOPELESS_GROUPS = 5  # failing for good in a row: the fault is not theirs
_POLL_SECONDS = 0.25
_CENSUS_SECONDS = 2


class Dispatcher:
    def __init__(
        self,
        client: Client,
        brief: Brief,
        planner: Planner,
        summary: Summary,
        publish: Callable[[list[Piece]], None],
        set_aside: Callable[[str, list[Skipped]], None],
        wait_seconds: float,
    ) -> None:
        self._client, self._brief, self._planner, self._summary = client, brief, planner, summary
        self._publish, self._set_aside, self._wait_seconds = publish, set_aside, wait_seconds
        self._flying: dict[Future[Receipt], Task] = {}
        self._landed: SimpleQueue[Future[Receipt]] = SimpleQueue()
        self._retries: deque[Task] = deque()
        self._recent: deque[tuple[int, float]] = deque(maxlen=8)  # images, seconds
        self._threads = 1
        self._counted = self._last_had_workers = -float(_CENSUS_SECONDS)
        self._hopeless = 0

    def run(self, on_progress: Callable[[], None]) -> None:
        self._last_had_workers = time.monotonic()
        try:
            while True:
                is_listed = self._planner.is_done()
                self._count_workers()
                self._submit_more(is_listed)
                if is_listed and not self._flying:
                    return
                self._collect()
                on_progress()
        finally:
            for future in self._flying:
                future.release()

    def _count_workers(self) -> None:
        now = time.monotonic()
        if self._client.status != "running":
            raise self._lost_scheduler()
        if now - self._counted < _CENSUS_SECONDS:
            return
        self._counted = now
        threads = self._ask(self._client.nthreads)
        if threads:
            self._threads, self._last_had_workers = sum(threads.values()), now
            self._summary.workers = len(threads)
        elif now - self._last_had_workers > self._wait_seconds:
            raise CosalError(f"the cluster has had no workers for {self._wait_seconds:g} s")

    def _submit_more(self, is_listed: bool) -> None:
        backlog = self._planner.backlog
        # One more for each worker, so that none waits for the driver.
        while len(self._flying) < self._threads + self._summary.workers:
            waiting = [self._retries[0]] if self._retries else []
            if self._flying and any(map(_must_be_alone, [*waiting, *self._flying.values()])):
                return
            if waiting:
                task = self._retries.popleft()
            else:
                size = self._task_size(is_listed)
                # While the listing lags, wait for a full task unless a worker is idle.
                is_busy = len(self._flying) >= self._threads
                if not backlog.images or (backlog.images < size and is_busy and not is_listed):
                    return
                task = Task(self._brief, backlog.take(size))
            name = f"{self._brief.settings.method}{'-retry' if task.failures else ''}"
            key = f"cosal-{name}-{uuid.uuid4().hex}"
            future = self._ask(self._client.submit, compute_part, task, key=key)
            self._flying[future] = task
            future.add_done_callback(self._landed.put)

    def _task_size(self, is_listed: bool) -> int:
        fewest, most = FEWEST_IMAGES[self._brief.device], MOST_IMAGES[self._brief.device]
        size = 2.0 * fewest
        if self._recent:
            images, seconds = map(sum, zip(*self._recent, strict=True))
            size = TASK_SECONDS * images / max(seconds, 1e-6)
        if is_listed and self._threads > 1:
            # Ever smaller tasks, so that all workers finish together.
            size = min(size, self._planner.backlog.images / (3 * self._threads))
        return int(min(max(size, fewest), most))

    def _collect(self) -> None:
        landed = []
        with suppress(Empty):
            landed.append(self._landed.get(timeout=_POLL_SECONDS))
            while True:
                landed.append(self._landed.get_nowait())
        finished = [future for future in landed if future.status == "finished"]
        keyed = {future.key: future for future in finished}
        receipts = self._ask(self._client.gather, keyed, errors="skip") if finished else {}
        pieces, failed = [], []
        for future in landed:
            task = self._flying.pop(future)
            if isinstance(receipt := receipts.get(future.key), Receipt):
                self._account(task, receipt)
                pieces += receipt.pieces
            else:
                failed.append((task, future))
        self._publish(pieces)
        for task, future in failed:
            self._recover(task, self._cause(future))

    def _account(self, task: Task, receipt: Receipt) -> None:
        summary, stages = self._summary, receipt.stage_seconds
        self._hopeless = 0
        working = sum(
            seconds for name, seconds in stages.items() if name not in ("start", "screen")
        )
        self._recent.append((task.images, working))
        summary.images_tried += task.images
        summary.images += sum(piece.images for piece in receipt.pieces)
        summary.images_skipped += sum(len(piece.skipped) for piece in receipt.pieces)
        for name, seconds in stages.items():
            summary.stage_seconds[name] = round(summary.stage_seconds.get(name, 0) + seconds, 4)

    def _cause(self, future: Future[Receipt]) -> str:
        """Why a task failed. Raises if no other task would fare better."""
        if future.cancelled():
            raise self._lost_scheduler()
        error = self._ask(future.exception) if future.status == "error" else None
        if isinstance(error, CosalError):
            raise error
        if error is None or isinstance(error, KilledWorker):
            return "its worker died"
        return f"{type(error).__name__}: {describe_error(error)}"

    def _recover(self, task: Task, cause: str) -> None:
        """Try again with its files screened; then in halves; then alone; then give the group up."""
        self._summary.failed_tasks += 1
        works, middle = task.works, len(task.works) // 2
        if task.failures and middle:
            halves = (works[middle:], works[:middle])
            self._retries.extendleft(Task(self._brief, half, 1) for half in halves)
        elif task.failures < LAST_ATTEMPT:
            self._retries.appendleft(Task(self._brief, works, task.failures + 1))
        else:
            self._hopeless += 1
            if self._hopeless >= HOPELESS_GROUPS:
                raise CosalError(f"{HOPELESS_GROUPS} groups in a row failed, the last as {cause}")
            items, _ = works[0].unpack()
            skipped = [Skipped(item.id, f"its group failed: {cause}", True) for item in items]
            self._set_aside(works[0].label.group, skipped)
            self._summary.images_tried += len(items)
            self._summary.images_skipped += len(items)

    def _ask(self, request: Callable[..., Any], *args: Any, **options: Any) -> Any:
        try:
            return request(*args, **options)
        except Exception as error:
            if isinstance(error, OSError) or self._client.status != "running":
                raise self._lost_scheduler() from error
            raise

    def _lost_scheduler(self) -> CosalError:
        return CosalError(
            "the scheduler is gone, or cancelled the job; run it again to go on from here"
        )


def _must_be_alone(task: Task) -> bool:
    """A worker's death is blamed on every task that it holds."""
    return task.failures >= LAST_ATTEMPT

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
from cosal_dask.engine.asking import SchedulerLostError, ask
from cosal_dask.engine.planning import Planner
from cosal_dask.engine.summary import Summary
from cosal_dask.engine.tasks import compute_part
from cosal_dask.engine.work import FEWEST_IMAGES, Brief, Receipt, Task, unpack
from cosal_dask.errors import CosalError
from cosal_dask.store.parts import Piece

TASK_SECONDS = 4  # long beside a task's overhead; short beside what a fault may cost
FIRST_IMAGES = {"cpu": 64, "cuda": 2048}  # before any rate is known
MOST_IMAGES = {"cpu": 2048, "cuda": 16384}
LAST_ATTEMPT = 2  # after this many failures, a group is tried once more with nothing beside it
HOPELESS_GROUPS = 50  # failing for good in a row: the fault is not theirs
STALL_SECONDS = 4 * 3600  # well past a stuck worker's restart, and others' jobs on the cluster
_POLL_SECONDS = 0.25
_CENSUS_SECONDS = 2
_WORKER_DIED = "its worker died"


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
        self._hopeless: list[str] = []  # why the groups given up since the last success failed

    def run(self, on_progress: Callable[[], None]) -> None:
        self._last_had_workers = self._last_landed = time.monotonic()
        try:
            while True:
                is_listed = self._planner.is_done()
                self._count_workers()
                self._submit_more(is_listed)
                if is_listed and not self._flying:
                    break
                self._collect()
                on_progress()
        finally:
            for future in self._flying:
                future.release()
        if self._hopeless and not (self._recent or self._summary.images_unchanged):
            raise CosalError(f"every group failed, the last as {self._hopeless[-1]}")

    def _count_workers(self) -> None:
        now = time.monotonic()
        if self._client.status != "running":
            raise SchedulerLostError
        if now - self._counted < _CENSUS_SECONDS:
            return
        self._counted = now
        if self._flying and now - self._last_landed > STALL_SECONDS:
            raise CosalError(f"no task has ended for {STALL_SECONDS} s")
        threads = ask(self._client, _running_threads, self._client)
        if threads:
            self._threads, self._last_had_workers = sum(threads.values()), now
            self._summary.workers = len(threads)
        elif now - self._last_had_workers > self._wait_seconds:
            raise CosalError(f"the cluster has had no running workers for {self._wait_seconds:g} s")

    def _submit_more(self, is_listed: bool) -> None:
        if len(self._flying) == 1 and _must_be_alone(*self._flying.values()):
            return
        # One more for each worker, so that none waits for the driver.
        while len(self._flying) < self._threads + self._summary.workers:
            if not (task := self._next_task(is_listed)):
                return
            name = f"{self._brief.settings.method}{'-retry' if task.failures else ''}"
            try:
                key = f"cosal-{name}-{uuid.uuid4().hex}"
                future = self._client.submit(compute_part, task, key=key)
            except Exception as error:
                if self._client.status != "running":
                    raise SchedulerLostError from error
                raise
            self._flying[future] = task
            future.add_done_callback(self._landed.put)
            if _must_be_alone(task):
                return

    def _next_task(self, is_listed: bool) -> Task | None:
        if self._retries:
            must_wait = self._flying and _must_be_alone(self._retries[0])
            return None if must_wait else self._retries.popleft()
        backlog, size = self._planner.backlog, self._task_size(is_listed)
        # While the listing lags, wait for a full task unless a worker is idle.
        is_busy = len(self._flying) >= self._threads
        if not backlog.images or (backlog.images < size and is_busy and not is_listed):
            return None
        return Task(self._brief, backlog.take(size))

    def _task_size(self, is_listed: bool) -> int:
        device = self._brief.device
        effort = self._brief.settings.effort if device == "cpu" else 1
        size = FIRST_IMAGES[device] / effort
        if self._recent:
            images, seconds = map(sum, zip(*self._recent, strict=True))
            size = TASK_SECONDS * images / max(seconds, 1e-6)
        if is_listed and self._summary.workers > 1:
            # Ever smaller tasks, so that all workers finish together.
            size = min(size, self._planner.backlog.images / (3 * self._threads))
        return int(min(max(size, FEWEST_IMAGES[device] / effort, 1), MOST_IMAGES[device]))

    def _collect(self) -> None:
        landed = []
        with suppress(Empty):
            landed.append(self._landed.get(timeout=_POLL_SECONDS))
            while True:
                landed.append(self._landed.get_nowait())
        if landed or not self._flying:
            self._last_landed = time.monotonic()
        client = self._client
        finished = {future.key: future for future in landed if future.status == "finished"}
        receipts = ask(client, client.gather, finished, errors="skip") if finished else {}
        pieces, failed = [], []
        for future in landed:
            task = self._flying.pop(future)
            if isinstance(receipt := receipts.get(future.key), Receipt):
                self._account(receipt)
                pieces += receipt.pieces
            else:
                failed.append((task, future))
        self._publish(pieces)
        for task, future in failed:
            self._recover(task, self._cause(future))

    def _account(self, receipt: Receipt) -> None:
        summary = self._summary
        self._hopeless.clear()
        self._recent.append((receipt.images_tried, receipt.seconds))
        computed = sum(piece.images for piece in receipt.pieces)
        summary.images_tried += receipt.images_tried
        summary.images += computed
        summary.images_skipped += receipt.images_tried - computed
        for name, seconds in receipt.stage_seconds.items():
            summary.stage_seconds[name] = round(summary.stage_seconds.get(name, 0) + seconds, 4)

    def _cause(self, future: Future[Receipt]) -> str:
        """Why a task failed. Raises if no other task would fare better."""
        if future.cancelled():
            raise SchedulerLostError
        error = ask(self._client, future.exception) if future.status == "error" else None
        if isinstance(error, CosalError):
            raise error
        if error is None or isinstance(error, KilledWorker):
            return _WORKER_DIED
        return f"{type(error).__name__}: {describe_error(error)}"

    def _recover(self, task: Task, cause: str) -> None:
        """Try again, screening its files after a death; then in halves; then alone; then stop."""
        self._summary.failed_tasks += 1
        works, middle = task.works, len(task.works) // 2
        is_suspect = task.is_suspect or cause == _WORKER_DIED
        if task.failures and middle:
            halves = (works[middle:], works[:middle])
            self._retries.extendleft(Task(self._brief, half, 1, is_suspect) for half in halves)
        elif task.failures < LAST_ATTEMPT:
            self._retries.appendleft(Task(self._brief, works, task.failures + 1, is_suspect))
        else:
            label, items, _ = unpack(works[0])
            skipped = [Skipped(item.id, f"its group failed: {cause}", True) for item in items]
            self._set_aside(label.group, skipped)
            self._summary.images_tried += len(items)
            self._summary.images_skipped += len(items)
            self._hopeless.append(cause)
            if len(self._hopeless) >= HOPELESS_GROUPS:
                raise CosalError(f"{HOPELESS_GROUPS} groups in a row failed, the last as {cause}")


def _running_threads(client: Any) -> Any:
    """Of each worker but those that have paused for lack of memory, and may never go on."""
    return client.scheduler.ncores_running()


def _must_be_alone(task: Task) -> bool:
    """A worker's death is blamed on every task that it holds."""
    return task.is_suspect and task.failures >= LAST_ATTEMPT

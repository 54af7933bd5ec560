"""The one executor: it gets a cluster, keeps it fed, retries what fails and reports events.

Dask is imported, and a cluster started, only when there is work for one.
"""

import sys
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from importlib.util import find_spec
from itertools import chain
from threading import Event as Signal
from typing import TYPE_CHECKING, Any, TypeVar

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from cosal_dask.cluster.config import Cluster, Demand
from cosal_dask.cluster.preflight import Check, check_workers
from cosal_dask.cluster.requests import SchedulerLostError, ask
from cosal_dask.cluster.tasks import Event, Failed, Finished, Sealed, Task
from cosal_dask.errors import CosalError
from cosal_dask.host.threads import cores, thread_map
from cosal_dask.io.urls import describe_error
from cosal_dask.kernels import Device, DeviceName, choose_device

if TYPE_CHECKING:
    from distributed import Client, Future

T = TypeVar("T")

ATTEMPTS = 3
STALL_SECONDS = 4 * 3600  # well past a stuck worker's restart, and others' jobs on the cluster
_POLL_SECONDS = 0.25
_CENSUS_SECONDS = 2
_ASIDE_SECONDS = 600
_WORKER_DIED = "its worker died"


class Executor:
    """Runs tasks on `client`, or else on the `cluster` that it starts. Close it afterwards."""

    def __init__(self, cluster: Cluster, client: "Client | None", visible: bool) -> None:
        self.cluster, self.client, self.visible = cluster, client, visible
        self.is_local = client is None and cluster.kind == "local"
        self.device: Device = "cpu"
        self.demand = Demand()
        self.workers = self.workers_per_host = self.threads = 1
        self.is_started, self._stack = False, ExitStack()
        self._flying: dict[Future[Any], Task] = {}
        self._retries: deque[Task] = deque()
        self._token = uuid.uuid4().hex

    def usable(self, device: DeviceName) -> DeviceName:
        """Without dask-cuda, a local cluster can only be of CPU workers."""
        is_bound = self.is_local and device == "auto" and find_spec("dask_cuda") is None
        return "cpu" if is_bound else device

    def start(self, device: DeviceName, check: Check, demand: Demand) -> None:
        """Have workers. Those of a cluster that we did not make to measure must pass `check`."""
        from cosal_dask.cluster.connect import connect, wait_for_workers

        self.demand, device = demand, self.usable(device)
        if self.client is None:
            self.client = self._stack.enter_context(connect(self.cluster, device, demand))
        wait_for_workers(self.client, 1, self.cluster.wait_seconds)
        if self.is_local:
            self.device = choose_device(device)
            self.workers_per_host = len(ask(self.client, self.client.nthreads))
        else:
            self.device, self.workers_per_host = check_workers(self.client, device, check)
        self.is_started = True

    def end_step(self) -> None:
        """A local cluster suits one step of a job. Any other serves them all."""
        self.is_started, self.device = False, "cpu"
        if self.is_local:
            self.close()
            self.client = None

    def close(self) -> None:
        self._stack.close()

    def say(self, text: str) -> None:
        if self.visible:
            tqdm.write(text, sys.stderr)

    def everywhere(self, function: Callable[[], None]) -> None:
        """Call it here and, as far as they answer, on workers that outlive the job."""
        function()
        if (client := self.client) and not self.is_local:
            with suppress(CosalError):
                ask(client, client.run, function, on_error="ignore", seconds=_CENSUS_SECONDS)

    @property
    def is_busy(self) -> bool:
        return len(self._flying) >= self.threads

    def map(self, function: Callable[..., T], arguments: Sequence[tuple[Any, ...]]) -> list[T]:
        """`function(*each)`, in order: on the workers or, if none were started, on threads."""
        name, hidden = function.__name__.replace("_", "-"), None if self.visible else True
        tasks = [Task(name, _numbered, (n, function, own)) for n, own in enumerate(arguments)]
        with closing(self._on_workers(tasks) if self.is_started else self._here(tasks)) as done:
            bar = tqdm(done, name, len(tasks), False, disable=hidden, unit=" blocks", delay=0.5)
            results = dict(iter(bar))
        return [results[number] for number in range(len(tasks))]

    def aside(self, task: Task) -> Callable[[], Any]:
        """Start a short task before all others. Any thread may; if it fails, it is done here."""
        if (client := self.client) is None:
            return task
        key = f"cosal-{task.name}-{self._token}", uuid.uuid4().hex
        future = client.submit(Sealed(task), key=key, priority=1)

        def result() -> Any:
            with suppress(Exception, CancelledError):
                return future.result(_ASIDE_SECONDS)
            return task()

        return result

    def run(
        self, next_task: Callable[[], Task | None], is_known: Callable[[], bool] = lambda: True
    ) -> Generator[list[Event], None, None]:
        """What has happened, several times a second, until all tasks are known and have ended.

        A `CosalError` in a task ends it all, since no other task would fare better.
        """
        client, wakeup = self.client, Signal()
        assert client
        counted, had_workers, last_end = -float("inf"), time.monotonic(), time.monotonic()
        try:
            while True:
                is_complete, now = is_known(), time.monotonic()
                if client.status != "running":
                    raise SchedulerLostError
                if now - counted > _CENSUS_SECONDS:
                    counted, had_workers = now, now if self._count_workers(client) else had_workers
                    if now - had_workers > (patience := self.cluster.wait_seconds):
                        raise CosalError(
                            f"the cluster has had no running workers for {patience:g} s"
                        )
                if now - last_end > STALL_SECONDS:
                    raise CosalError(f"no task has ended for {STALL_SECONDS} s")
                while task := self._next_task(next_task):
                    self._submit(client, task).add_done_callback(lambda _: wakeup.set())
                if is_complete and not self._flying:
                    return
                # The callback only saves time: were one lost, the futures are looked at anyway.
                wakeup.wait(_POLL_SECONDS)
                wakeup.clear()
                ended = [future for future in self._flying if future.done()]
                last_end = time.monotonic() if ended or not self._flying else last_end
                yield self._collect(client, ended)
        finally:
            self._retries.clear()
            while self._flying:
                self._flying.popitem()[0].release()

    def _here(self, tasks: Sequence[Task]) -> Generator[Any, None, None]:
        threads = self.cluster.workers or cores() + 1  # one may wait for the disk
        with threadpool_limits(1 if len(tasks) > 1 else None):
            yield from thread_map(Task.__call__, tasks, threads)

    def _on_workers(self, tasks: Sequence[Task]) -> Generator[Any, None, None]:
        waiting = iter(tasks)
        with closing(self.run(lambda: next(waiting, None))) as happenings:
            for event in chain.from_iterable(happenings):
                if isinstance(event, Finished):
                    yield event.result
                elif event.is_final:
                    name = event.task.name
                    raise CosalError(f"a task ({name}) failed {ATTEMPTS} times: {event.cause}")

    def _count_workers(self, client: Any) -> bool:
        """Without those that have paused for lack of memory, and may never go on."""
        if threads := ask(client, lambda: client.scheduler.ncores_running()):
            self.workers, self.threads = len(threads), sum(threads.values())
        return bool(threads)

    def _next_task(self, next_task: Callable[[], Task | None]) -> Task | None:
        # One more for each worker, so that none waits for the driver.
        is_full = len(self._flying) >= self.threads + self.workers
        if is_full or (len(self._flying) == 1 and _must_be_alone(*self._flying.values())):
            return None
        if not self._retries:
            return next_task()
        return (
            None if self._flying and _must_be_alone(self._retries[0]) else self._retries.popleft()
        )

    def _submit(self, client: "Client", task: Task) -> "Future[Any]":
        # Dask puts tasks whose keys start alike in one span, even if they are of two jobs.
        key = f"cosal-{task.name}{'-retry' * bool(task.failures)}-{self._token}", uuid.uuid4().hex
        try:
            future: Future[Any] = client.submit(Sealed(task), key=key)
        except Exception as error:
            if client.status != "running":
                raise SchedulerLostError from error
            raise
        self._flying[future] = task
        return future

    def _collect(self, client: "Client", ended: Sequence["Future[Any]"]) -> list[Event]:
        from distributed import KilledWorker

        finished = {future.key: future for future in ended if future.status == "finished"}
        # "skip" leaves out a result that was lost with its worker.
        results = ask(client, client.gather, finished, errors="skip") if finished else {}
        events: list[Event] = []
        for future in ended:
            if future.cancelled():
                raise SchedulerLostError
            task = self._flying.pop(future)
            error = ask(client, future.exception) if future.status == "error" else None
            if isinstance(error, CosalError):
                raise error
            if results.get(future.key) is not None:
                events.append(Finished(task, results[future.key]))
            elif error is None or isinstance(error, KilledWorker):
                events.append(self._retry(replace(task, is_suspect=True), _WORKER_DIED))
            else:
                events.append(self._retry(task, f"{type(error).__name__}: {describe_error(error)}"))
        return events

    def _retry(self, task: Task, cause: str) -> Failed:
        """As it is; then in halves; then, if it cannot be divided, a last time."""
        again = task.halves() if task.failures else ()
        if not again and task.failures + 1 < ATTEMPTS:
            again = [replace(task, failures=task.failures + 1)]
        self._retries.extendleft(reversed(again))
        return Failed(task, cause, is_final=not again)


def _numbered(number: int, function: Callable[..., T], arguments: tuple[Any, ...]) -> tuple[int, T]:
    return number, function(*arguments)


def _must_be_alone(task: Task) -> bool:
    """A worker's death is blamed on every task that it holds."""
    return task.is_suspect and task.failures + 1 >= ATTEMPTS

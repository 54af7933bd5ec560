"""Running lists of independent tasks: on the cluster, or here if starting one takes longer."""

import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import islice
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

import cv2
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from cosal_dask.collection import describe_error
from cosal_dask.engine.job import Cluster
from cosal_dask.errors import CosalError
from cosal_dask.kernels import Device, DeviceName, choose_device
from cosal_dask.parallel import thread_map
from cosal_dask.store.arrays import DamagedError

if TYPE_CHECKING:
    from distributed import Client, Future

T = TypeVar("T")
Results = Generator[tuple[int, Any], None, None]  # each beside its task's number

LEAST_SECONDS = 10  # of one core's work, for which a local cluster is started
ATTEMPTS = 3
_POLL_SECONDS = 2


class TaskFoundDamageError(CosalError):
    """A `DamagedError`, in a form that can cross from a worker."""


class _Call:
    """Opaque to Dask, which would search the arguments and log them, secrets and all."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments

    def __call__(self) -> Any:
        try:
            return self.function(*self.arguments)
        except DamagedError as error:
            raise TaskFoundDamageError(str(error)) from None


class Crew:
    def __init__(
        self,
        store: str,
        device: DeviceName,
        cluster: Cluster,
        client: "Client | None",
        visible: bool,
    ) -> None:
        self._store, self._cluster, self._given, self._visible = store, cluster, client, visible
        self._wanted = cluster.device_for(device)
        self._is_local = client is None and cluster.kind == "local"
        self._client: Client | None = None
        self._stack = ExitStack()
        self.device: Device = "cpu"
        if self._is_local and self._wanted != "auto":
            choose_device(self._wanted)

    def close(self) -> None:
        self._stack.close()

    def expect(self, seconds: float) -> None:
        """Get ready for about this much of one core's work, and settle `device`."""
        is_brief = self._is_local and self._wanted != "cuda" and seconds < LEAST_SECONDS
        if self._client or is_brief:
            return
        from cosal_dask.engine.clusters import connect, wait_for_workers
        from cosal_dask.engine.preflight import check_readers

        client = self._given or self._stack.enter_context(connect(self._cluster, self._wanted))
        wait_for_workers(client, 1, self._cluster.wait_seconds)
        if self._is_local:
            self.device = choose_device(self._wanted)
        else:
            self.device = check_readers(client, self._store, self._wanted)
        if self._visible and client.dashboard_link:
            tqdm.write(f"Dashboard: {client.dashboard_link}", sys.stderr)
        self._client = client

    def everywhere(self, function: Callable[[], None]) -> None:
        """Call it here and, as far as they answer, on workers that outlive the job."""
        function()
        if (client := self._client) and not self._is_local:
            from cosal_dask.engine.asking import ask

            with suppress(CosalError):
                ask(client, client.run, function, on_error="ignore", seconds=_POLL_SECONDS)

    def run(self, function: Callable[..., T], tasks: Sequence[tuple[Any, ...]]) -> list[T]:
        """`function(*task)` for each task, in order."""
        calls, name = [_Call(function, task) for task in tasks], function.__name__.replace("_", "-")
        done = self._remotely(self._client, calls, name) if self._client else self._here(calls)
        hidden = None if self._visible else True
        with closing(done):
            bar = tqdm(done, name, len(calls), False, disable=hidden, unit=" blocks", delay=0.5)
            results = dict(iter(bar))
        return [results[number] for number in range(len(calls))]

    def _here(self, calls: Sequence[_Call]) -> Results:
        threads = self._cluster.workers or cv2.getNumberOfCPUs() + 1  # one may wait for the disk
        with threadpool_limits(1 if len(calls) > 1 else None):
            yield from enumerate(thread_map(_Call.__call__, calls, threads))

    def _remotely(self, client: "Client", calls: Sequence[_Call], name: str) -> Results:
        from cosal_dask.engine.asking import SchedulerLostError, ask

        flying: dict[Future[Any], int] = {}
        landed: SimpleQueue[Future[Any]] = SimpleQueue()
        waiting, failures, threads = iter(range(len(calls))), Counter[int](), 1
        counted, had_workers = -float("inf"), time.monotonic()

        def submit(number: int) -> None:
            if client.status != "running":
                raise SchedulerLostError
            future = client.submit(calls[number], key=f"cosal-{name}-{uuid.uuid4().hex}")
            flying[future] = number
            future.add_done_callback(landed.put)

        try:
            while True:
                if (now := time.monotonic()) - counted > _POLL_SECONDS:
                    counted, threads = now, sum(ask(client, client.nthreads).values())
                    had_workers = now if threads else had_workers
                    if now - had_workers > (patience := self._cluster.wait_seconds):
                        raise CosalError(f"the cluster has had no workers for {patience:g} s")
                for number in islice(waiting, max(2 * threads + 1 - len(flying), 0)):
                    submit(number)
                if not flying:
                    return
                try:
                    number = flying.pop(future := landed.get(timeout=_POLL_SECONDS))
                except Empty:
                    continue
                if future.cancelled():
                    raise SchedulerLostError
                error = ask(client, future.exception) if future.status == "error" else None
                # "skip" leaves out a result that was lost with its worker.
                if not error and (found := ask(client, client.gather, {0: future}, errors="skip")):
                    yield number, found[0]
                    continue
                failures[number] += 1
                if isinstance(error, CosalError):
                    raise error
                if failures[number] == ATTEMPTS:
                    cause = describe_error(error) if error else "its worker died"
                    raise CosalError(f"a task ({name}) failed {ATTEMPTS} times: {cause}")
                submit(number)
        finally:
            for future in flying:
                future.release()

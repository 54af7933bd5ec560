"""Calls on other threads: to use all cores, to overlap stages, or to give up on one that hangs."""

import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from cosal_dask.errors import UsageError

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    """As many as this process may use, in a container too."""
    import cv2

    # OpenCV knows a container's quota, but counts only once: dask-cuda pins a worker later.
    pinned = len(os.sched_getaffinity(0)) if sys.platform == "linux" else math.inf
    return int(min(cv2.getNumberOfCPUs(), pinned))


def thread_each(function: Callable[[T], R], values: Sequence[T], threads: int) -> list[R]:
    if min(threads, len(values)) <= 1:
        return list(map(function, values))
    rows, results, errors = iter(range(len(values))), dict[int, R](), dict[int, BaseException]()

    def work() -> None:  # a future for each value would cost more than many a call
        for row in rows:
            try:
                results[row] = function(values[row])
            except BaseException as error:
                errors[row] = error

    team = [threading.Thread(target=work) for _ in range(min(threads, len(values)))]
    try:
        for thread in team:
            thread.start()
        for thread in team:  # a failure must not leave the other calls running
            thread.join()
    finally:
        deque(rows, 0)
    if errors:
        raise errors[min(errors)]
    return [results[row] for row in range(len(values))]


def thread_map(
    work: Callable[[T], R], tasks: Iterable[T], threads: int | None = None
) -> Iterator[R]:
    """Results in order, with only a few tasks taken ahead, so that memory stays bounded."""
    import cv2

    if threads is not None and threads < 1:
        raise UsageError(f"the number of threads must be at least 1, not {threads}")
    threads = threads or cores()
    running: deque[Future[R]] = deque()
    pool, opencv_threads = ThreadPoolExecutor(threads), cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        for task in tasks:
            running.append(pool.submit(work, task))
            if len(running) > 2 * threads + 4:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        cv2.setNumThreads(opencv_threads)


def within(seconds: float, function: Callable[[], R]) -> R:
    """Raises `TimeoutError`. A call that never returns cannot be stopped, only left behind."""
    future: Future[R] = Future()

    def attempt() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=attempt, name="cosal-attempt", daemon=True).start()
    return future.result(seconds)


class Stage:
    """Makes calls in order: on a thread of its own if it `overlaps`, and else on the caller's."""

    def __init__(self, overlaps: bool) -> None:
        self._pool = ThreadPoolExecutor(1, "cosal-stage") if overlaps else None
        self._last: Future[Any] | None = None

    def ahead(self, function: Callable[[T], R], values: Iterable[T]) -> Iterator[R]:
        """`map`, in which each result is made while the caller works on the one before."""
        if self._pool is None:
            yield from map(function, values)
            return
        for value in values:
            # The context carries Dask's meters.
            ready, self._last = self._last, self._pool.submit(copy_context().run, function, value)
            if ready:
                yield ready.result()
        if self._last:
            yield self.wait()

    def behind(self, function: Callable[[], None]) -> None:
        """Start a call once the one before has ended, so that results do not pile up."""
        if self._pool is None:
            function()
        else:
            self.wait()
            self._last = self._pool.submit(copy_context().run, function)

    def wait(self) -> Any:
        last, self._last = self._last, None
        return last.result() if last else None

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)

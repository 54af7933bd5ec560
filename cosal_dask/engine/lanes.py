"""Calls on other threads: to overlap a task's stages, or to give up on one that hangs."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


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


class Lane:
    """Makes calls in order: on a thread of its own if it `overlaps`, and else on the caller's."""

    def __init__(self, overlaps: bool) -> None:
        self._pool = ThreadPoolExecutor(1, "cosal-lane") if overlaps else None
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

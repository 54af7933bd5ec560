"""Work on all cores for the commands that need no cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import cv2

from cosal_dask.errors import UsageError

T = TypeVar("T")
R = TypeVar("R")


def thread_map(
    work: Callable[[T], R], tasks: Iterable[T], threads: int | None = None
) -> Iterator[R]:
    """Results in order, with only a few tasks taken ahead, so that memory stays bounded."""
    if threads is not None and threads < 1:
        raise UsageError(f"the number of threads must be at least 1, not {threads}")
    threads = threads or cv2.getNumberOfCPUs()
    running: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(threads)
    opencv_threads = cv2.getNumThreads()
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

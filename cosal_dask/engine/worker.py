"""What a worker process keeps from task to task, and how it ends itself when it is of no use."""

import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache

from dask.system import CPU_COUNT

from cosal_dask import __version__
from cosal_dask.analysis import Analyser
from cosal_dask.engine.work import Brief
from cosal_dask.errors import CosalError
from cosal_dask.kernels import Device, DeviceLostError
from cosal_dask.settings import Settings

STUCK_SECONDS = 3600  # for one batch, which takes a minute at the very most

_loading = threading.Lock()
_gpu = threading.Lock()


def analyser_for(brief: Brief) -> Analyser:
    # A worker that joins late has not been through the checks before the run.
    if brief.version != __version__:
        raise CosalError(f"a worker has cosal-dask {__version__}, and the job {brief.version}")
    with _loading:
        return _load(brief.settings, brief.device)


@lru_cache(maxsize=1)
def _load(settings: Settings, device: Device) -> Analyser:
    import cv2

    cv2.setNumThreads(1)
    return Analyser(settings, device)


def decoding_threads(brief: Brief) -> int | None:
    """A CPU worker has one core; a GPU worker needs its share of all of them to be kept fed."""
    return max(CPU_COUNT // brief.workers_per_host, 1) if brief.device == "cuda" else None


def turn_on_device(brief: Brief) -> AbstractContextManager[object]:
    """A GPU worker's tasks take turns to compute, while the others read or write."""
    return _gpu if brief.device == "cuda" else nullcontext()


@contextmanager
def restarting_if_stuck(brief: Brief) -> Iterator[None]:
    watchdog = threading.Timer(STUCK_SECONDS, _end_process, (brief, "it is stuck"))
    watchdog.daemon = True
    watchdog.start()
    try:
        yield
    except DeviceLostError as error:
        _end_process(brief, f"its GPU is lost: {error}")
        raise
    finally:
        watchdog.cancel()


def _end_process(brief: Brief, reason: str) -> None:
    """Dask starts another process and the task is tried again. The caller's own is spared."""
    if brief.driver != (socket.gethostname(), os.getpid()):
        logging.getLogger(__name__).error("cosal: restarting a worker, as %s", reason)
        os._exit(1)

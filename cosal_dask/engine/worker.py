"""What a worker process keeps from task to task, and how it ends itself when it is of no use."""

import ctypes
import logging
import os
import platform
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from dask.system import CPU_COUNT

from cosal_dask import __version__
from cosal_dask.analysis import Analyser, revision_of
from cosal_dask.collection import Loaded, redact, urls
from cosal_dask.engine.work import Brief
from cosal_dask.errors import CosalError
from cosal_dask.kernels import Device, DeviceLostError
from cosal_dask.settings import Settings
from cosal_dask.store import runs
from cosal_dask.store.files import open_files
from cosal_dask.store.parts import Label

STUCK_SECONDS = 3600  # for one batch, which takes a minute at the very most

# As Dask sets it up, glibc hands each temporary array back and faults it in again.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MALLOC_OPTIONS = {_M_TRIM_THRESHOLD: 2**27, _M_MMAP_THRESHOLD: 2**25, _M_ARENA_MAX: 2}

_loading = threading.Lock()
_last_sample: dict[tuple[str, str, int], Loaded] = {}


class UnfitWorkerError(CosalError):
    """This worker cannot take part in the job."""


def analyser_for(brief: Brief) -> Analyser:
    # A worker that joins late has not been through the checks before the run.
    if brief.version != __version__:
        raise UnfitWorkerError(f"has cosal-dask {__version__}, not {brief.version}")
    with _loading:
        check_source(brief)
        check_weights(brief)
        return _load(brief.settings, brief.revision, brief.device, brief.cores)


def check_weights(brief: Brief) -> None:
    if revision_of(brief.settings) != brief.revision:
        raise UnfitWorkerError(f"has other weights for {brief.settings.model} than the driver")


@lru_cache(maxsize=8)
def check_source(brief: Brief) -> None:
    if brief.examples and not any(map(is_visible, brief.examples)):
        raise UnfitWorkerError(f"cannot see the source: no {redact(brief.examples[0])}")


def check_store(brief: Brief) -> None:
    """A part written to an empty mount point, or to a copy of the store, would be lost."""
    files = open_files(brief.store)
    if not runs.has_record(files, brief.run):
        raise UnfitWorkerError(f"cannot see the store {files.name}, or sees an old copy of it")


def is_visible(location: str) -> bool:
    try:
        if urls.is_url(location):
            system, path = urls.file_system(location)
            return bool(urls.patiently(lambda: system.info(path)))
        return Path(location).exists()
    except Exception:  # each storage library has its own kinds
        return False


@lru_cache(maxsize=1)
def _load(settings: Settings, revision: str, device: Device, cores: int) -> Analyser:
    import cv2

    cv2.setNumThreads(1)
    if platform.libc_ver()[0] == "glibc":
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)
    return Analyser(settings, device, cores)


def sample_for(brief: Brief, label: Label, read: Callable[[], Loaded]) -> Loaded:
    """A huge group's tasks share one sample, which in a video takes long to seek."""
    key = brief.store, label.group, label.fingerprint
    if (sample := _last_sample.get(key)) is None:
        sample = read()
        _last_sample.clear()
        if not sample.skipped:
            _last_sample[key] = sample
    return sample


def decoding_threads(brief: Brief) -> int:
    """A GPU worker needs its share of the host's cores, which its own limit may be already."""
    if brief.device == "cuda":
        return max(min(CPU_COUNT, (os.cpu_count() or 1) // brief.workers_per_host), 1)
    return brief.cores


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

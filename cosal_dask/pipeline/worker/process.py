"""What a worker process keeps from task to task, and how it ends itself when it is of no use."""

import ctypes
import logging
import os
import platform
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache

import cv2

from cosal_dask import __version__
from cosal_dask.analysis.analyser import Analyser, device_for, shared_analyser
from cosal_dask.errors import CosalError
from cosal_dask.host.threads import cores
from cosal_dask.io import filesystem
from cosal_dask.io.loading import Loaded
from cosal_dask.io.urls import redact
from cosal_dask.kernels import Device, DeviceLostError
from cosal_dask.kernels.devices import DeviceName
from cosal_dask.pipeline.tasks import RunSpec
from cosal_dask.store.commit import runs
from cosal_dask.store.files import Files
from cosal_dask.store.parts import Label

STUCK_SECONDS = 3600  # for one batch, which takes a minute at the very most

# As Dask sets it up, glibc hands each temporary array back and faults it in again.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MALLOC_OPTIONS = {_M_TRIM_THRESHOLD: 2**27, _M_MMAP_THRESHOLD: 2**25, _M_ARENA_MAX: 2}

_last_sample: dict[tuple[str, str, int], Loaded] = {}


class UnfitWorkerError(CosalError):
    """This worker cannot take part in the job."""


def check_fitness(spec: RunSpec, device: DeviceName) -> Device:
    """Raise if this worker cannot take part in the run, and else give the device it can use."""
    if spec.version != __version__:
        raise UnfitWorkerError(f"has cosal-dask {__version__}, not {spec.version}")
    _check_source(spec)
    check_store(spec)
    if spec.settings.revision() != spec.revision:
        raise UnfitWorkerError(f"has other weights for {spec.settings.model} than the driver")
    return device_for(spec.settings, device)


def analyser_of(spec: RunSpec) -> Analyser:
    _tune_process()
    # A worker that joins late has not been through the checks before the run.
    return shared_analyser(spec.settings, check_fitness(spec, spec.device), spec.cores)


@lru_cache(maxsize=8)
def _check_source(spec: RunSpec) -> None:
    if spec.examples and not any(map(is_visible, spec.examples)):
        raise UnfitWorkerError(f"cannot see the source: no {redact(spec.examples[0])}")


def check_store(spec: RunSpec) -> None:
    """A part written to an empty mount point, or to a copy of the store, would be lost."""
    files = Files(spec.store)
    if not runs.has_record(files, spec.run):
        raise UnfitWorkerError(f"cannot see the store {files.name}, or sees an old copy of it")


def is_visible(location: str) -> bool:
    try:
        system = filesystem.of(location)
        return bool(system.retry(lambda: system.version(location)))
    except Exception:  # each storage library has its own kinds
        return False


@cache
def _tune_process() -> None:
    cv2.setNumThreads(1)
    if platform.libc_ver()[0] == "glibc":
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def sample_for(spec: RunSpec, label: Label, read: Callable[[], Loaded]) -> Loaded:
    """A huge group's tasks share one sample, which in a video takes long to seek."""
    key = spec.store, label.group, label.fingerprint
    if (sample := _last_sample.get(key)) is None:
        sample = read()
        _last_sample.clear()
        if not sample.skipped:
            _last_sample[key] = sample
    return sample


def decoding_cores(spec: RunSpec) -> int:
    """A GPU worker needs its share of the host's cores, which its own limit may be already."""
    if spec.device == "cuda":
        return max(min(cores(), (os.cpu_count() or 1) // spec.workers_per_host), 1)
    return spec.cores


@contextmanager
def restarting_if_stuck(spec: RunSpec) -> Iterator[None]:
    watchdog = threading.Timer(STUCK_SECONDS, _end_process, (spec, "it is stuck"))
    watchdog.daemon = True
    watchdog.start()
    try:
        yield
    except DeviceLostError as error:
        _end_process(spec, f"its GPU is lost: {error}")
        raise
    finally:
        watchdog.cancel()


def _end_process(spec: RunSpec, reason: str) -> None:
    """Dask starts another process and the task is tried again. The caller's own is spared."""
    if spec.driver != (socket.gethostname(), os.getpid()):
        logging.getLogger(__name__).error("cosal: restarting a worker, as %s", reason)
        os._exit(1)

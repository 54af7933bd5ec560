"""A cluster on this machine: on loopback only, quick to start and quick to stop."""

import logging
import math
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import ModuleSpec
from typing import Any

import dask
import psutil
from dask.system import CPU_COUNT
from distributed import LocalCluster
from distributed.system import MEMORY_LIMIT

from cosal_dask.engine.dashboard import load_bokeh_on_first_visit
from cosal_dask.engine.job import Cluster
from cosal_dask.errors import CosalError
from cosal_dask.kernels import Device, gpu_count

LOOPBACK = "127.0.0.1"
WORKER_BYTES = 2**30
FEWEST_IMAGES_PER_WORKER = 100
GPU_WORKER_THREADS = 3  # one task reads, one computes and one writes

_ENVIRONMENT = {
    **{f"{library}_NUM_THREADS": 1 for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")},
    # With Dask's own value, glibc hands each temporary array back and faults it in again.
    "MALLOC_TRIM_THRESHOLD_": 2**27,
    "MALLOC_MMAP_THRESHOLD_": 2**25,
}
_CONFIG = {
    "distributed.nanny.pre-spawn-environ": _ENVIRONMENT,
    # The driver tries a task again itself, with more care.
    "distributed.scheduler.allowed-failures": 0,
    "distributed.scheduler.active-memory-manager.start": False,
    # These wake up to a thousand times a second, and take the GIL from the work.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "1s",
    "distributed.admin.tick.interval": "500ms",
}


def default_workers(images: int | None) -> int:
    """One for each core, unless memory is short or the job is over before they have started."""
    useful = CPU_COUNT if images is None else math.ceil(images / FEWEST_IMAGES_PER_WORKER)
    return int(max(min(CPU_COUNT, MEMORY_LIMIT // WORKER_BYTES, useful), 1))


@contextmanager
def local_cluster(spec: Cluster, device: Device, images: int | None) -> Iterator[tuple[Any, int]]:
    """The cluster, and how many workers it will have."""
    options = {
        "host": LOOPBACK,
        "dashboard_address": f"{LOOPBACK}:8787",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
        # Dask's limit is an equal share for each worker, and would kill one for a large photo.
        "memory_limit": 0,
    }
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_CONFIG))
        stack.enter_context(_workers_skip_main_script())
        stack.enter_context(_environment_restored())
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Port \d+ is already in use")
            if device == "cuda":
                count = spec.workers or gpu_count()
                options |= {"threads_per_worker": GPU_WORKER_THREADS, "n_workers": count}
                cluster = _cuda_cluster(options | spec.options)
            else:
                count = spec.workers or default_workers(images)
                # Workers come after, so that an interrupt finds a cluster to stop.
                options |= {"threads_per_worker": 1, "n_workers": 0}
                cluster = LocalCluster(**options | spec.options)
        stack.callback(_stop, cluster)
        cluster.scale(count)
        load_bokeh_on_first_visit(cluster.scheduler)
        yield cluster, count


def _cuda_cluster(options: dict[str, Any]) -> Any:
    if options["n_workers"] > gpu_count():
        raise CosalError(f"{options['n_workers']} GPU workers asked for, but {gpu_count()} GPUs")
    try:
        from dask_cuda import LocalCUDACluster
    except ImportError:
        raise CosalError("GPU workers need dask-cuda: install the cuda12 or cuda13 extra") from None
    return LocalCUDACluster(**options)


def _stop(cluster: Any) -> None:
    """Workers hold nothing that is worth waiting for: only the driver publishes."""
    for nanny in list(cluster.workers.values()):
        if pid := getattr(nanny, "pid", None):
            nanny.close_gracefully()  # which only says not to restart it
            with suppress(psutil.NoSuchProcess):
                psutil.Process(pid).kill()
    cluster.close()


@contextmanager
def _workers_skip_main_script() -> Iterator[None]:
    """A spawned process runs its parent's script again, unless that is a package's `__main__`."""
    main = sys.modules["__main__"]
    original = getattr(main, "__spec__", None)
    main.__spec__ = ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = original


@contextmanager
def _environment_restored() -> Iterator[None]:
    """Dask sets the workers' variables in the calling process."""
    before = {name: os.environ.get(name) for name in (*_ENVIRONMENT, "PYTHONHASHSEED")}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

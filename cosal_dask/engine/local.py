"""A cluster on this machine: on loopback only, quick to start and quick to stop."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import ModuleSpec
from typing import Any

import dask
import distributed.utils
import psutil
from dask.system import CPU_COUNT
from distributed import LocalCluster
from distributed.system import MEMORY_LIMIT

from cosal_dask.engine.dashboard import DEFAULT_PORT, load_bokeh_on_first_visit
from cosal_dask.engine.forking import WORKER_ENVIRONMENT, environment, fork_server
from cosal_dask.engine.job import Cluster
from cosal_dask.errors import CosalError
from cosal_dask.kernels import Device, gpu_count

LOOPBACK = "127.0.0.1"
WORKER_BYTES = 2**30
GPU_WORKER_THREADS = 2  # one task fills its pipeline while the other empties its own

_CONFIG = {
    "distributed.nanny.pre-spawn-environ": WORKER_ENVIRONMENT,
    # Dask would otherwise give up for good on a worker that takes 15 s to restart.
    "distributed.deploy.lost-worker-timeout": "1h",
    "distributed.worker.memory.pause": False,  # it holds nothing that a pause would free
    # The driver tries a task again itself, with more care.
    "distributed.scheduler.allowed-failures": 0,
    "distributed.scheduler.active-memory-manager.start": False,
    # These wake up to a thousand times a second, and take the GIL from the work.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "1s",
    "distributed.admin.tick.interval": "500ms",
}


def default_workers(tasks: int | None) -> int:
    """One for each core, unless memory is short or the job cannot be cut into so many tasks."""
    return int(max(min(CPU_COUNT, MEMORY_LIMIT // WORKER_BYTES, tasks or CPU_COUNT), 1))


@contextmanager
def local_cluster(spec: Cluster, device: Device, tasks: int | None) -> Iterator[tuple[Any, int]]:
    """The cluster, and how many workers it will have."""
    options = {
        "host": LOOPBACK,
        "dashboard_address": f"{LOOPBACK}:{DEFAULT_PORT}",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
        # Dask's limit is an equal share for each worker, and would kill one for a large photo.
        "memory_limit": 0,
        "death_timeout": spec.wait_seconds,  # for a worker to start
    }
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_CONFIG))
        stack.enter_context(_workers_skip_main_script())
        # Dask would set these in the calling process, and leave them there.
        seed = {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "6640")}
        stack.enter_context(environment(WORKER_ENVIRONMENT | seed))
        if device == "cuda":
            count = spec.workers or gpu_count()
            options |= {"threads_per_worker": GPU_WORKER_THREADS, "n_workers": count}
        else:
            count = spec.workers or default_workers(tasks)
            options |= {"threads_per_worker": 1, "n_workers": count}
            stack.enter_context(_forked_workers())

        def start() -> Any:
            given = options | spec.options
            cluster = _cuda_cluster(given) if device == "cuda" else LocalCluster(**given)
            stack.callback(_stop, cluster)
            load_bokeh_on_first_visit(cluster.scheduler)
            return cluster

        # Dask cannot stop a cluster that is half started, so an interrupt waits for this thread.
        with warnings.catch_warnings(), ThreadPoolExecutor(1) as pool:
            warnings.filterwarnings("ignore", r"Port \d+ is already in use")
            cluster = pool.submit(start).result()
        yield cluster, count


@contextmanager
def _forked_workers() -> Iterator[None]:
    # Or Dask would import pandas here, to name it in a list of modules that is no longer read.
    distributed.utils._forkserver_preload_set = True
    with fork_server() as how, dask.config.set({"distributed.worker.multiprocessing-method": how}):
        yield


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

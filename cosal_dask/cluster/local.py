"""A cluster on this machine: on loopback only, and closed to all who lack this run's keys."""

import logging
import pickle
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Security
from distributed.system import MEMORY_LIMIT

from cosal_dask.cluster.config import Cluster, Demand
from cosal_dask.cluster.launch import WORKER_ENVIRONMENT, cluster_process
from cosal_dask.errors import CosalError
from cosal_dask.host.threads import within
from cosal_dask.kernels import Device, gpu_count

LOOPBACK = "127.0.0.1"
DASHBOARD_PORT = 8787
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
_ORIGINS = "distributed.scheduler.dashboard.bokeh-application.allow_websocket_origin"


@contextmanager
def local_cluster(spec: Cluster, device: Device, demand: Demand) -> Iterator[tuple[str, Any, int]]:
    """The scheduler's address, its keys, and how many workers it will have."""
    with cluster_process() as process:
        port = _free_port()
        options = {
            "n_workers": _worker_count(spec, device, demand),
            "threads_per_worker": GPU_WORKER_THREADS if device == "cuda" else 1,
            "host": LOOPBACK,
            "security": Security.temporary(),
            "dashboard_address": f"{LOOPBACK}:{port}",
            "scheduler_kwargs": {"dashboard": demand.shows_dashboard(spec)},
            "silence_logs": logging.CRITICAL,
            # Dask's limit is an equal share for each worker, and would kill one for a large photo.
            "memory_limit": 0,
            "death_timeout": spec.wait_seconds,  # for a worker to start
        } | spec.options
        # Dask's default lets any site that the user has open read its pages. A tunnel may end at
        # the usual port.
        origins = [
            f"{host}:{p}" for host in ("localhost", LOOPBACK) for p in {port, DASHBOARD_PORT}
        ]
        own = dask.config.expand_environment_variables(dask.config.config)  # a deep copy
        dask.config.set(_CONFIG | {_ORIGINS: origins}, config=own)
        replies = process.stdout
        assert process.stdin and replies
        pickle.dump((device, own, options), process.stdin)
        process.stdin.flush()
        try:
            address, cause = within(spec.wait_seconds, lambda: pickle.load(replies))
        except (EOFError, TimeoutError):
            address, cause = "", f"its process ended, or took over {spec.wait_seconds:g} s"
        if not address:
            raise CosalError(f"cannot start the local cluster: {cause}")
        yield address, options["security"], options["n_workers"]


def _worker_count(spec: Cluster, device: Device, demand: Demand) -> int:
    """One for each core, unless memory is short or the job cannot be cut into so many tasks."""
    if device == "cpu":
        fitting = min(CPU_COUNT, MEMORY_LIMIT // demand.worker_bytes, demand.tasks or CPU_COUNT)
        return spec.workers or int(max(fitting, 1))
    if (spec.workers or 0) > gpu_count():
        raise CosalError(f"{spec.workers} GPU workers asked for, but {gpu_count()} GPUs")
    if find_spec("dask_cuda") is None:
        raise CosalError("GPU workers need dask-cuda: install the cuda12 or cuda13 extra")
    return spec.workers or gpu_count()


def _free_port() -> int:
    try:
        probe = socket.create_server((LOOPBACK, DASHBOARD_PORT))
    except OSError:
        probe = socket.create_server((LOOPBACK, 0))
    with probe:
        return int(probe.getsockname()[1])

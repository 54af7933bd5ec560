"""The process that holds a local cluster. It ends, with its workers, when its input is closed."""

import asyncio
import gc
import multiprocessing
import os
import pickle
import sys
import threading
from importlib import import_module
from typing import Any

from cosal_dask.cluster.launch import terminate_family

PRELOADED = "cosal_dask.pipeline.worker.preload"


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    if can_fork := sys.platform == "linux":  # elsewhere it is not safe after these imports
        from multiprocessing import forkserver

        # Workers start, and restart, as forks of a process that has imported all that they need.
        multiprocessing.set_forkserver_preload([PRELOADED])
        forkserver.ensure_running()
    gc.disable()
    import dask
    from distributed import LocalCluster

    gc.enable()

    async def serve(device: str, config: dict[str, Any], options: dict[str, Any]) -> None:
        dask.config.update(dask.config.config, config)
        method = "forkserver" if can_fork and device == "cpu" else "spawn"
        dask.config.set({"distributed.worker.multiprocessing-method": method})
        try:
            kind = import_module("dask_cuda").LocalCUDACluster if device == "cuda" else LocalCluster
            cluster = await kind(asynchronous=True, **options)
            await replace_lost_workers(cluster)
            replies.write(pickle.dumps((cluster.scheduler_address, "")))
        except Exception as error:
            replies.write(pickle.dumps(("", _cause(error))))
        await asyncio.Event().wait()

    try:
        request = pickle.load(sys.stdin.buffer)
        threading.Thread(target=lambda: asyncio.run(serve(*request)), daemon=True).start()
        sys.stdin.buffer.read()
    finally:
        terminate_family(os.getpid())


async def replace_lost_workers(cluster: Any) -> None:
    """Dask does not restart a worker whose connection broke as it registered."""
    while lost := [
        name
        for name, worker in cluster.workers.items()
        if worker.worker_address not in cluster.scheduler.workers
    ]:
        for name in lost:
            await cluster.workers.pop(name).close()
        await cluster


def _cause(error: BaseException) -> str:
    from cosal_dask.cluster.connect import first_cause

    try:
        import_module(PRELOADED)  # if this fails, Dask saw only that a process had died
    except Exception as failure:
        error = failure
    return first_cause(error)


if __name__ == "__main__":
    main()

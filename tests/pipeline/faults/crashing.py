"""Processes to be killed."""

import asyncio
import itertools
import logging
import multiprocessing
import os
import signal
import sys

from distributed import Scheduler, Worker

import cosal_dask as cd
from cosal_dask.pipeline import compute

CHANGES = {"os.mkdir", "os.rename", "os.link", "os.remove", "os.rmdir"}
OPTIONS = {"prune": True, "force": True, "keep_hours": 0}


def start(function, *arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.pipeline.faults.warm"])
    process = context.Process(target=function, args=arguments, daemon=True)
    process.start()
    return process


def serve(record, is_worker):
    async def main():
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
        server = Worker if is_worker else Scheduler
        options |= {"nthreads": 1, "memory_limit": 0} if is_worker else {}
        await (await server(port=0, scheduler_file=record, **options)).finished()

    logging.disable()
    asyncio.run(main())


def drive(source, store, scheduler, moment, report):
    """A driver that is killed just before one of its changes to the store."""
    counter = itertools.count()

    def count(event, arguments):
        # A folder is emptied by relative names.
        is_change = event in CHANGES and (event == "os.remove" or str(store) in str(arguments[0]))
        if is_change and next(counter) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    compute.MOST_IMAGES["cpu"] = 1
    sys.addaudithook(count)
    cd.run(source, store, "cluster", scheduler=scheduler, progress=False, **OPTIONS)
    report.write_text(str(next(counter)))

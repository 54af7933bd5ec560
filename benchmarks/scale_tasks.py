"""A simulation of what a job costs the driver and the scheduler: how many GPUs they feed.

    python benchmarks/scale_tasks.py [--workers 256] [--images 10000000]

The driver, the scheduler, the workers and the store's log and index are real. The tasks only make
up their receipts, and the source exists only in memory: the workers make up
its listing.
"""

import argparse
import asyncio
import logging
import multiprocessing
import os
import resource
import secrets
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import dask
import numpy as np
import psutil
from distributed import Client, Scheduler, Worker

from cosal_dask.cluster.executor import Executor
from cosal_dask.io.sources.base import Found, Group, Item, Source
from cosal_dask.pipeline import compute
from cosal_dask.pipeline.config import make_job
from cosal_dask.pipeline.summary import Summary
from cosal_dask.pipeline.tasks import Receipt, unpack
from cosal_dask.store.commit.log import Recipe
from cosal_dask.store.commit.writer import StoreWriter
from cosal_dask.store.files import Files
from cosal_dask.store.parts import Piece, id_hashes

GPU_IMAGES_PER_SECOND = 3000  # the target for `fused`
GROUP = int(os.environ.get("GROUP", 10))  # images; the workers read it too
SHARE_GROUPS = 10_000 // GROUP
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
QUIET_WORKERS = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "10s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.memory.monitor-interval": "1h",
}


def serve(record, workers):
    """A scheduler or, given their number, workers."""

    async def start():
        if workers:
            options = {"scheduler_file": record, "nthreads": 2, "memory_limit": 0, **LOOPBACK}
            with dask.config.set(QUIET_WORKERS):
                servers = [await Worker(**options) for _ in range(workers)]
        else:
            servers = [await Scheduler(port=0, scheduler_file=record, **LOOPBACK)]
        await servers[0].finished()

    logging.disable(logging.ERROR)
    asyncio.run(start())


def made_up_part(spec, packed, is_suspect):
    part, pieces, rows = secrets.randbits(63), [], GROUP * len(packed)
    for number, (label, items, *_) in enumerate(map(unpack, packed)):
        hashes = id_hashes(item.id for item in items)
        pieces.append(Piece(label, part, rows, GROUP * number, GROUP, 100 * number, hashes, []))
    return Receipt(pieces, rows, compute.TASK_SECONDS, {})


@dataclass
class MadeUpShare:
    groups: range

    def find_all(self):
        def group(name):
            ids = (f"{name}/image-{number}.jpg" for number in range(GROUP))
            return Group(name, tuple(Item(id, f"/photos/{id}", "") for id in ids))

        return Found([group(f"{number:08}") for number in self.groups])


class MadeUpSource(Source):
    def __init__(self, groups):
        super().__init__("/photos")
        self.count = groups

    def find(self, id):
        raise NotImplementedError

    def _shares(self):
        groups = range(self.count)
        return (
            MadeUpShare(groups[start : start + SHARE_GROUPS]) for start in groups[::SHARE_GROUPS]
        )


def measure(client, scheduler, store, images):
    """CPU seconds for the whole job, its listing included: of the driver, and of the scheduler."""
    for sizes in (compute.FEWEST_IMAGES, compute.MOST_IMAGES):
        sizes["cpu"] = GPU_IMAGES_PER_SECOND * compute.TASK_SECONDS
    job = make_job(source="/photos", store=store, method="fused", device="cpu")
    summary, source = Summary(job.source, job.store, "fused", run=1), MadeUpSource(images // GROUP)
    recipe = Recipe.of(job.settings, "folder", job.settings.revision())
    writer = StoreWriter(Files(store), recipe, job.source)

    def spent():
        return np.array([time.process_time(), sum(scheduler.cpu_times()[:2])])

    before = spent()
    with closing(Executor(job.cluster, client, visible=False)) as executor:
        groups = source.groups(lambda: executor.is_started)
        compute.Computation(job, writer, summary, executor).run(groups, source)
    writer.claim.release("finished")
    assert summary.images == images
    return spent() - before


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=256)
    parser.add_argument("--images", type=int, default=10_000_000)
    arguments = parser.parse_args()
    compute.compute_part = made_up_part
    with tempfile.TemporaryDirectory() as scratch:
        record, context = f"{scratch}/scheduler.json", multiprocessing.get_context("spawn")
        servers = [
            context.Process(target=serve, args=(record, count), daemon=True)
            for count in (0, arguments.workers)
        ]
        for server in servers:
            server.start()
        with Client(scheduler_file=record) as client:
            client.wait_for_workers(arguments.workers)
            scheduler = psutil.Process(servers[0].pid)
            driver, scheduling = measure(client, scheduler, Path(scratch, "out"), arguments.images)
        for server in servers:
            server.kill()
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(
        f"CPU of the driver {driver:.1f} s, in {memory:.0f} MB; of the scheduler {scheduling:.1f} s"
    )
    apart, together = (
        arguments.images / GPU_IMAGES_PER_SECOND / seconds
        for seconds in (max(driver, scheduling), driver + scheduling)
    )
    print(f"GPUs fed: {apart:.0f}, or {together:.0f} with the scheduler in the driver's process")

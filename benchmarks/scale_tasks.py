"""A simulation of what a task costs the driver and the scheduler: how many GPUs they feed.

    python benchmarks/scale_tasks.py [--workers 256] [--tasks 400]

The driver, the scheduler, the workers and the store's log and index are real. The tasks only make
up their receipts, and the source exists only in memory: scale.py times a listing.
"""

import argparse
import asyncio
import logging
import multiprocessing
import secrets
import tempfile
import time
from contextlib import closing
from pathlib import Path

import dask
import psutil
from distributed import Client, Scheduler, Worker

from cosal_dask.cluster.executor import Executor
from cosal_dask.io.sources.base import Group, Item
from cosal_dask.pipeline import compute
from cosal_dask.pipeline.config import make_job
from cosal_dask.pipeline.summary import Summary
from cosal_dask.pipeline.tasks import Receipt, unpack
from cosal_dask.store.commit.log import Recipe
from cosal_dask.store.commit.writer import StoreWriter
from cosal_dask.store.files import Files
from cosal_dask.store.parts import Piece, id_hashes

GPU_IMAGES_PER_SECOND = 3000  # the target for `fused`
GROUP = 10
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
    for number, (label, items, _) in enumerate(map(unpack, packed)):
        hashes = id_hashes(item.id for item in items)
        pieces.append(Piece(label, part, rows, GROUP * number, GROUP, 100 * number, hashes, []))
    return Receipt(pieces, rows, compute.TASK_SECONDS, {})


def made_up_groups(count):
    for group in map("{:08}".format, range(count)):
        ids = (f"{group}/image-{number}.jpg" for number in range(GROUP))
        yield Group(group, tuple(Item(id, f"/photos/{id}", "") for id in ids))


def measure(client, scheduler, store, tasks, images):
    """CPU seconds for each task: of the driver, and of the scheduler."""
    for sizes in (compute.FEWEST_IMAGES, compute.MOST_IMAGES):
        sizes["cpu"] = images
    job = make_job(source="/photos", store=store, method="fused", device="cpu")
    summary = Summary(job.source, job.store, "fused", run=1)
    writer = StoreWriter(Files(store), Recipe.of(job.settings, "folder", ""), job.source)
    before = []

    def spent():
        return time.process_time(), sum(scheduler.cpu_times()[:2])

    class Timed(compute.Computation):
        def _dispatch(self, *arguments):
            before.extend(spent())
            super()._dispatch(*arguments)

    with closing(Executor(job.cluster, client, visible=False)) as executor:
        Timed(job, writer, summary, executor).run(made_up_groups(tasks * images // GROUP))
    after = spent()
    writer.claim.release("finished")
    assert summary.images == tasks * images
    return [(end - start) / tasks for start, end in zip(before, after, strict=True)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=256)
    parser.add_argument("--tasks", type=int, default=400)
    arguments = parser.parse_args()
    compute.compute_part = made_up_part
    compute.SIZING_IMAGES = compute.SIZING_SECONDS = 10**9  # the listing ends first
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
            for images in (GROUP, GPU_IMAGES_PER_SECOND * compute.TASK_SECONDS):
                store = Path(scratch, f"{images}.zarr")
                driver, scheduling = measure(client, scheduler, store, arguments.tasks, images)
                print(
                    f"a task of {images:,} images: driver {1000 * driver:.1f} ms, "
                    f"scheduler {1000 * scheduling:.1f} ms"
                )
        for server in servers:
            server.kill()
    apart, together = (
        compute.TASK_SECONDS / s for s in (max(driver, scheduling), driver + scheduling)
    )
    print(f"GPUs fed: {apart:.0f}, or {together:.0f} with the scheduler in the driver's process")

"""What the commands that work on a cluster have in common."""

import os
import signal
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from cosal_dask.cluster.launch import head_start
from cosal_dask.host.imports import import_zarr


def add_cluster_arguments(parser: ArgumentParser, with_device: bool = True) -> None:
    if with_device:
        parser.add_argument("--device", choices=["auto", "cpu", "cuda"], help="default: auto")
    usual = "one for each GPU, or for each core" if with_device else "none, but threads"
    parser.add_argument("--workers", type=int, metavar="N", help=f"default: {usual}")
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--cluster", metavar="FILE", help="start the cluster that this describes")
    place.add_argument("--scheduler", metavar="ADDRESS", help="use a cluster that is running")


@contextmanager
def driving(needs_local_cluster: bool = False) -> Iterator[None]:
    """Set this process up as a driver, as a library may not do to its caller's."""
    from cosal_dask.host import caches

    if caches.writable_folder() != caches.usual_folder():
        os.environ.setdefault("CUPY_CACHE_DIR", str(caches.writable_folder() / "cupy"))
    # SIGTERM stops the cluster and releases the store, as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with head_start() if needs_local_cluster else nullcontext():
            import_zarr()
            yield
    finally:
        signal.signal(signal.SIGTERM, previous)

"""What the commands that work on a cluster have in common."""

import atexit
import gc
import signal
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager


def add_cluster_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], help="default: auto")
    parser.add_argument(
        "--workers", type=int, metavar="N", help="default: one for each GPU, or for each core"
    )
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--cluster", metavar="FILE", help="start the cluster that this describes")
    place.add_argument("--scheduler", metavar="ADDRESS", help="use a cluster that is running")


@contextmanager
def driving() -> Iterator[None]:
    """Let SIGTERM stop the cluster and release the store, as Ctrl-C does."""
    # Imports and a listing make many objects and little garbage; at exit none is worth collecting.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)

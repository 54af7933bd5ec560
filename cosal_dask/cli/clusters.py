"""What the commands that work on a cluster have in common."""

import atexit
import gc
import signal
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


def add_cluster_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], help="default: auto")
    parser.add_argument(
        "--workers", type=int, metavar="N", help="default: one for each GPU, or for each core"
    )
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--cluster", metavar="FILE", help="start the cluster that this describes")
    place.add_argument("--scheduler", metavar="ADDRESS", help="use a cluster that is running")


@contextmanager
def terminate_as_interrupt() -> Iterator[None]:
    """Let SIGTERM stop the cluster and release the store, as Ctrl-C does."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def head_start(is_local: bool) -> Iterator[None]:
    """Enter before importing the engine: a local cluster's workers then load at the same time."""
    from cosal_dask.engine.forking import fork_server

    # Imports and a listing make many objects and little garbage; at exit none is worth collecting.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    with ExitStack() as stack:
        if is_local:
            stack.enter_context(fork_server())
        yield

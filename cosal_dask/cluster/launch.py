"""Starting and ending the process that holds a local cluster.

In a process of its own, a cluster neither runs the caller's script again nor changes its
environment. This module imports nothing heavy, so that a command can start that process first.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

WORKER_ENVIRONMENT = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS", "NUMBA")}

_unused: list["subprocess.Popen[bytes]"] = []


@contextmanager
def cluster_process() -> Iterator["subprocess.Popen[bytes]"]:
    """A process that waits for its options: the one that got a head start, or a new one."""
    process = _unused.pop() if _unused else _start()
    try:
        yield process
    finally:
        _end(process)


@contextmanager
def head_start() -> Iterator[None]:
    """Let a cluster's process do its imports while this one does its own."""
    _unused.append(_start())
    try:
        yield
    finally:
        while _unused:
            _end(_unused.pop())


def terminate_family(pid: int) -> None:
    """Workers hold nothing that is worth waiting for: only the driver publishes."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in (*parent.children(recursive=True), parent):
            with suppress(psutil.NoSuchProcess):
                process.terminate()


def _start() -> "subprocess.Popen[bytes]":
    search = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    return subprocess.Popen(
        [sys.executable, "-W", "ignore:resource_tracker", "-m", "cosal_dask.cluster.server"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | WORKER_ENVIRONMENT | search,
        start_new_session=True,  # Ctrl-C goes to the driver alone, which stops the cluster
    )


def _end(process: "subprocess.Popen[bytes]") -> None:
    terminate_family(process.pid)
    with suppress(BrokenPipeError), process:
        process.kill()

"""Starting local CPU workers as forks of one process that has imported all that they need.

This module imports nothing heavy, so that a command can start that process before its own imports.
"""

import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from multiprocessing import forkserver, resource_tracker
from typing import Any

WORKER_ENVIRONMENT = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS", "NUMBA")}

_server: Any = forkserver.ensure_running.__self__ if sys.platform == "linux" else None  # type: ignore[attr-defined]
_is_ours = False


@contextmanager
def fork_server() -> Iterator[str]:
    """The `multiprocessing` start method for workers. It may be entered again while it is open."""
    global _is_ours
    # Elsewhere it is not safe to fork after these imports; and a program's own server is not ours.
    if _server is None or _server._forkserver_pid:
        yield "forkserver" if _is_ours else "spawn"
        return
    preloaded = _server._preload_modules
    search = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    try:
        _is_ours = True
        _server.set_forkserver_preload(["cosal_dask.engine.preload"])
        with environment(WORKER_ENVIRONMENT | search), _deaf_children():
            _server.ensure_running()
        yield "forkserver"
    finally:
        _is_ours = False
        _server.set_forkserver_preload(preloaded)
        if _server._forkserver_pid:
            os.kill(_server._forkserver_pid, signal.SIGKILL)  # it may still be importing
            _server._stop()


@contextmanager
def _deaf_children() -> Iterator[None]:
    """Processes started meanwhile never get Ctrl-C: the driver stops its workers itself."""
    resource_tracker.ensure_running()  # which resets the mask
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)

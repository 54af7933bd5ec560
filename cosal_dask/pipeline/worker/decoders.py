"""Decoding in processes, for a GPU worker: threads would wait for one another in Python's lock."""

import faulthandler
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial

import cv2
import numpy as np

from cosal_dask.cluster.launch import WORKER_ENVIRONMENT
from cosal_dask.io.loading import Loaded, joined, load
from cosal_dask.io.sources.base import Item

_own = threading.local()  # each thread of the pool talks to one process


class DecoderLostError(Exception):
    """A file has crashed or hung the process that read it."""


class _Decoder:
    """A process that ends when its socket is closed."""

    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
            environment = os.environ | WORKER_ENVIRONMENT
            self._process = subprocess.Popen(command, stdin=theirs.fileno(), env=environment)
        self._replies = self._socket.makefile("rb")

    def load(self, items: Sequence[Item], side: int, timeout: float) -> Loaded:
        pixels = np.empty((len(items), side, side, 3), np.uint8)
        self._socket.sendall(pickle.dumps((items, side, timeout)))
        rest = pixels.data.cast("B")
        while rest and (count := self._socket.recv_into(rest, flags=socket.MSG_WAITALL)):
            rest = rest[count:]
        rows, *others = pickle.load(self._replies)
        return Loaded(tuple(items[row] for row in rows), pixels[: len(rows)], *others)

    def close(self) -> None:
        self._replies.close()
        self._socket.close()
        self._process.kill()
        self._process.wait()


@cache
def _pool(processes: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(processes, "cosal-decoder")


def load_in_processes(items: Sequence[Item], side: int, processes: int, timeout: float) -> Loaded:
    """As `load`. Each process gets one slice, and `timeout` seconds for it."""
    step = -(-len(items) // processes)
    slices = [items[start : start + step] for start in range(0, len(items), step)]
    return joined(list(_pool(processes).map(partial(_load, side=side, timeout=timeout), slices)))


def _load(items: Sequence[Item], side: int, timeout: float) -> Loaded:
    decoder, _own.decoder = getattr(_own, "decoder", None) or _Decoder(), None
    try:
        loaded = decoder.load(items, side, timeout)
    except (EOFError, OSError, pickle.UnpicklingError):
        decoder.close()
        raise DecoderLostError from None
    _own.decoder = decoder
    return loaded


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the worker decides when to stop
    cv2.setNumThreads(1)
    parent = socket.socket(fileno=sys.stdin.fileno())
    with parent.makefile("rb") as requests, suppress(EOFError, ConnectionError):
        while True:
            items, side, timeout = pickle.load(requests)
            # This timer works even while a decoder holds the lock.
            faulthandler.dump_traceback_later(timeout, exit=True)
            loaded = load(items, side)
            faulthandler.cancel_dump_traceback_later()
            parent.sendall(loaded.pixels.data)
            parent.sendall(bytes(len(loaded.skipped) * side * side * 3))
            were_read = set(map(id, loaded.items))
            rows = [row for row, item in enumerate(items) if id(item) in were_read]
            parent.sendall(pickle.dumps((rows, loaded.sizes, loaded.skipped, loaded.visible)))

"""Finding the files that crash or hang a decoder, by reading them in a process of their own."""

import faulthandler
import os
import pickle
import re
import subprocess
import sys
import threading
from collections.abc import Sequence

from cosal_dask.io.loading import load
from cosal_dask.io.sources.base import Item, Skipped

_READING = re.compile(rb"^cosal reading (\d+)\r?$", re.MULTILINE)
_TIMED_OUT = b"Timeout ("


def screen(items: Sequence[Item], side: int, timeout: float) -> dict[Item, Skipped]:
    """The items that must not be read in this process, each with the reason."""
    harmful, start, suspect = {}, 0, -1
    while start < len(items):
        status, output = _read_elsewhere(items[start:], side, timeout)
        if status == 0:
            break
        if not (begun := _READING.findall(output)):
            raise RuntimeError(f"cannot start a reader: {output.decode(errors='replace')[-500:]}")
        start += int(begun[-1])
        item = items[start]
        if _TIMED_OUT in output:
            harmful[item] = Skipped(item.id, f"reading it took over {timeout:g} s", retry=True)
        elif start == suspect:
            ending = f"signal {-status}" if status < 0 else f"status {status}"
            harmful[item] = Skipped(item.id, f"reading it kills the process ({ending})", False)
        else:
            suspect = start  # one death may have had another cause
            continue
        start += 1
    return harmful


def _read_elsewhere(items: Sequence[Item], side: int, timeout: float) -> tuple[int, bytes]:
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as child:
        assert child.stdin and child.stdout
        pickle.dump((items, side, timeout), child.stdin)
        child.stdin.flush()
        output = child.stdout.read()
        return child.wait(), output


def serve() -> None:
    items, side, timeout = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    for number, item in enumerate(items):
        print(f"\ncosal reading {number}", flush=True)
        # This timer works even while a decoder holds the GIL.
        faulthandler.dump_traceback_later(timeout, exit=True)
        load([item], side, threads=1)
    os._exit(0)


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)

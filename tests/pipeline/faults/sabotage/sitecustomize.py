"""Loaded by each Python process of a test, to make chosen files misbehave when they are opened."""

import os
import signal
import sys
import time
from pathlib import Path

SIGNALS = Path(os.environ["SABOTAGE_FOLDER"])


def misbehave(event, arguments):
    if event in ("socket.connect", "socket.bind") and isinstance(arguments[1], tuple):
        if arguments[1][0] not in ("127.0.0.1", "::1"):
            (SIGNALS / f"left-loopback-{arguments[1][0]}").touch()
            raise OSError("tests stay on loopback")
    elif event == "open" and isinstance(path := arguments[0], str):
        if path.endswith("kills.png"):
            os.kill(os.getpid(), signal.SIGKILL)
        if path.endswith("hangs.png"):
            time.sleep(3600)
        if path.endswith("waits.png"):
            (SIGNALS / f"waiting-{os.getpid()}").touch()
            while not (SIGNALS / "go").exists():
                time.sleep(0.05)


sys.addaudithook(misbehave)

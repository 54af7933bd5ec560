import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.pipeline.photos import add_photo, make_photos, wait_for


class Sabotaged:
    """Starts Python processes in which the files named in `sabotage` misbehave."""

    def __init__(self, folder):
        self.folder, self.started = folder, []

    def python(self, *arguments, quiet=False):
        hooks = str(Path(__file__).with_name("sabotage"))
        process = psutil.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": hooks, "SABOTAGE_FOLDER": str(self.folder)},
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if quiet else subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A shell may have started the tests with Ctrl-C ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.started.append(process)
        return process

    def run(self, *arguments):
        return self.python("-m", "cosal_dask", "run", "--method", "cluster", "--json", *arguments)

    def waiting_process(self):
        """The process that has got as far as `waits.png`."""
        found = wait_for(lambda: list(self.folder.glob("waiting-*")))
        return psutil.Process(int(found[0].name.removeprefix("waiting-")))

    def go(self):
        (self.folder / "go").touch()


@pytest.fixture
def held_up(tmp_path):
    """Enough photos for several tasks. A worker waits at one of the last until told to go."""
    photos = make_photos(tmp_path / "photos", {f"g{number}": 12 for number in range(7)})
    add_photo(photos / "g6/waits.png")
    return photos


@pytest.fixture
def sabotaged(tmp_path):
    (folder := tmp_path / "signals").mkdir()
    yield (processes := Sabotaged(folder))
    for process in processes.started:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
    assert not list(folder.glob("left-loopback-*"))

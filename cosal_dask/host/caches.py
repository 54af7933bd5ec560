"""Where to keep what is slow to make, on a host whose home folder may be read-only."""

import atexit
import os
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

NAME = "cosal-dask"


def usual_folder() -> Path:
    return platformdirs.user_cache_path(NAME)


def is_writable(folder: Path) -> bool:
    """Whether files can be made in the folder, which is made if need be."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError:
        return False


@cache
def writable_folder() -> Path:
    """The user's cache folder; or else theirs among the temporary files; or else a passing one."""
    if is_writable(usual_folder()):
        return usual_folder()
    if hasattr(os, "getuid"):
        folder = Path(tempfile.gettempdir(), f"{NAME}-{os.getuid()}")
        # What is cached gets run, so a folder that another user has laid there will not do.
        with suppress(OSError):
            folder.mkdir(0o700, exist_ok=True)
            status = folder.lstat()
            if status.st_uid == os.getuid() and not status.st_mode & 0o022:
                return folder
    passing = tempfile.mkdtemp(prefix=f"{NAME}-")
    atexit.register(shutil.rmtree, passing, ignore_errors=True)
    return Path(passing)

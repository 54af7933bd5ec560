"""Creating a store, and becoming the one run that may write to its log."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cosal_dask.errors import CosalError
from cosal_dask.store.commit import runs
from cosal_dask.store.commit.log import (
    LOG,
    ClaimLostError,
    Log,
    Recipe,
    encode_root,
    entry_numbers,
    header_from_root,
    new_header,
    read_root,
)
from cosal_dask.store.files import Files, StorageError
from cosal_dask.store.index import INDEXES
from cosal_dask.store.parts import PARTS
from cosal_dask.store.zarr.metadata import METADATA, DamagedError, Json, encode_group

HEARTBEAT_SECONDS = 2
_CLUTTER = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}


def check_destination(files: Files) -> Json | None:
    """The root of the store, or None where one may be created."""
    root = read_root(files)
    if root is None:
        held = [n for n in files.names("") if n not in _CLUTTER and not n.endswith(".partial")]
        # Another run may be creating it at this moment.
        if held and (root := read_root(files)) is None:
            raise CosalError(
                f"{files.name} is not a cosal store, and holds {min(held)}: "
                "choose a new or empty folder"
            )
    return root


def stored_recipe(files: Files) -> Recipe | None:
    """How the store's results were made, if it has any. A failed first try binds no one."""
    if (root := check_destination(files)) is None:
        return None
    try:
        log = Log.load(files)
        return log.current if log.index(log.current.key).images else None
    except DamagedError:
        return Recipe.from_json(root)


def open_log(files: Files, recipe: Recipe, source: str) -> tuple[Log, bool]:
    """The log of a store, created if need be, and whether the log was intact."""
    if check_destination(files) is None:
        try:
            files.create(METADATA, encode_root(new_header(recipe.to_json(), source)))
        except FileExistsError:
            raise ClaimLostError(files) from None
    try:
        return Log.load(files), True
    except DamagedError:
        header = header_from_root(read_root(files) or {})
        return Log(files, header, last=max(entry_numbers(files), default=-1)), False


def check_free(log: Log) -> None:
    held = log.header["claim"]
    if seconds := runs.lease_left(log.files, held):
        raise CosalError(
            f"{log.files.name} is in use by run {held['run']} (process {held['pid']} on "
            f"{held['host']}); if that run is dead, its claim ends in {seconds:.0f} s"
        )


class Claim:
    """Held from construction until `release`. Meanwhile `progress` is recorded in the store."""

    def __init__(self, log: Log, progress: Callable[[], Json], afresh: bool, **header: Any):
        self._log, self._progress = log, progress
        self.identity = runs.new_claim(log.files)
        if log.header["claim"]:
            # The old holder would write this very entry next. While it exists, it cannot.
            header["fences"] = [*log.header["fences"], log.last + 1]
        runs.held_here.add(self.identity["token"])
        try:
            (log.checkpoint if afresh else log.append)(claim=self.identity, **header)
            # A run that stalled since reading the log may have filled a gap behind a checkpoint.
            if entry_numbers(log.files)[-1] != log.last:
                raise ClaimLostError(log.files)
            folders = (PARTS, INDEXES, LOG, runs.RUNS)
            log.files.write({f"{f}/{METADATA}": encode_group({}) for f in folders}, durable=False)
            self.record("running")
        except BaseException:
            runs.held_here.discard(self.identity["token"])
            raise
        self._stop = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="cosal-heartbeat", daemon=True)
        self._heart.start()

    def release(self, state: str, **details: object) -> None:
        """Never fails: a claim left behind is taken over."""
        self._stop.set()
        self._heart.join(HEARTBEAT_SECONDS)
        with suppress(CosalError), self._log.files.impatient():
            self.record(state, **details)
            self._log.append(claim=None)
        runs.held_here.discard(self.identity["token"])

    def _beat(self) -> None:
        while not self._stop.wait(HEARTBEAT_SECONDS):
            with suppress(StorageError):
                self.record("running")

    def record(self, state: str, **details: object) -> None:
        record = {**self._progress(), "state": state, **details}
        runs.write_record(self._log.files, self.identity, record)

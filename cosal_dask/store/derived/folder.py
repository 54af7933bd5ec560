"""What is made from a store's results: folders that never change, and a record that names them."""

import hashlib
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cosal_dask.errors import CosalError
from cosal_dask.store.files import Files
from cosal_dask.store.index import Index
from cosal_dask.store.zarr.metadata import (
    METADATA,
    DamagedError,
    Json,
    read_attributes,
    write_attributes,
)

DERIVED = "derived"
NEIGHBOURS, DENSE = "neighbours", "dense"
ABANDONED_SECONDS = 3 * 86_400  # by when a folder that no record names is no longer being written


def results_version(index: Index) -> str:
    """What a record must say to be current. A reader that has only Zarr can work it out too."""
    return hashlib.sha256(index.rows["content"].astype("<i8").tobytes()).hexdigest()


class DerivedFolder:
    """One kind of derived data. It needs no claim: of two writers, the later one wins."""

    def __init__(self, files: Files, kind: str) -> None:
        self.files, self.folder = files, f"{DERIVED}/{kind}"

    def record(self) -> Json:
        """Empty if there is none."""
        try:
            return read_attributes(self.files, self.folder)
        except DamagedError:
            return {}

    @contextmanager
    def draft(self, label: str) -> Iterator[str]:
        """A new folder, which is removed again unless it has been published by the end."""
        folder = f"{self.folder}/{int(time.time())}-{secrets.token_hex(4)}-{label}"
        try:
            write_attributes(self.files, DERIVED, {}, durable=False)
            write_attributes(self.files, folder, {})
            yield folder
        finally:
            with suppress(CosalError), self.files.impatient():
                if folder not in self.record().get("folders", ()):
                    self.files.remove(folder)

    def publish(self, record: Json) -> None:
        """Replace the record, and free the `folders` that only the old one named."""
        files, kept = self.files, set(record.get("folders", ()))
        replaced = set(self.record().get("folders", ()))
        present = {f"{self.folder}/{name}" for name in files.names(self.folder) if name != METADATA}
        if not kept <= present:
            raise CosalError(f"another `cosal distances` changed {files.name} meanwhile; try again")
        write_attributes(files, self.folder, record)
        for folder in present - kept:
            if folder in replaced or _age(folder) > ABANDONED_SECONDS:
                files.remove(folder)

    def clear(self) -> None:
        if self.record():
            self.publish({})


def _age(folder: str) -> float:
    written = folder.rpartition("/")[2].partition("-")[0]
    return time.time() - int(written) if written.isdecimal() else 0


def forget(files: Files) -> None:
    """Remove the neighbours and the dense matrix."""
    for kind in (NEIGHBOURS, DENSE):
        DerivedFolder(files, kind).clear()

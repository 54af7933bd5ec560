"""Reading a whole store to find damage, and telling the next run about it."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from cosal_dask.store.blocks import split_by
from cosal_dask.store.commit.log import Log, read_root
from cosal_dask.store.files import Files, StorageError
from cosal_dask.store.index import Index
from cosal_dask.store.parts import part_folder
from cosal_dask.store.zarr.metadata import DamagedError, read_attributes, write_attributes
from cosal_dask.store.zarr.shards import StoredGroup

DAMAGED = "damaged"
ALONE = "derived/alone"  # a store of each image by itself, from which similar ones are grouped


@dataclass
class Verification:
    """`faults` says of each bad file what is wrong. `groups` are those that lost results."""

    parts: int = 0
    images: int = 0
    faults: dict[str, str] = field(default_factory=dict)
    groups: list[str] = field(default_factory=list)
    unrecorded: str | None = None  # why the next run could not be told


def damaged_folders(files: Files) -> set[str]:
    try:
        return set(read_attributes(files, DAMAGED).get("folders", ()))
    except DamagedError:
        return set()


def verify(
    location: str | os.PathLike[str], progress: Callable[[int, int], None] | None = None
) -> Verification:
    """Check every chunk in use against its checksum. It may be called during a run."""
    files, verification = Files(location), Verification()
    index, folders = Index(), dict[str, list[str]]()
    try:
        log = Log.load(files)
        if saved := log.header["indexes"].get(log.current.key):
            folders[saved] = []
        index = log.index(log.current.key)
    except DamagedError as error:
        verification.faults[error.path] = error.fault
    for numbers in split_by(index.rows["part"]):
        folders[part_folder(int(index.rows["part"][numbers[0]]))] = [
            index.groups[n] for n in numbers
        ]
        verification.parts += 1
    verification.images = index.images

    def check(folder: str) -> list[DamagedError]:
        try:
            return list(StoredGroup(files, folder).faults())
        except DamagedError as error:
            return [error]

    bad = []
    pool = ThreadPoolExecutor()
    try:
        for done, (folder, faults) in enumerate(
            zip(folders, pool.map(check, folders), strict=True)
        ):
            verification.faults |= {fault.path: fault.fault for fault in faults}
            bad += [folder] if faults else []
            if progress:
                progress(done + 1, len(folders))
    finally:
        pool.shutdown(cancel_futures=True)
    verification.groups = sorted({group for folder in bad for group in folders[folder]})
    # Names are never reused, so an old report can do no harm; but a file may have been restored.
    if bad or damaged_folders(files) & set(folders):
        try:
            write_attributes(files, DAMAGED, {"folders": sorted(bad)})
        except StorageError as error:
            verification.unrecorded = str(error)
    verification.faults |= _derived_faults(files)
    return verification


def _derived_faults(files: Files) -> dict[str, str]:
    from cosal_dask.store.derived.lists import derived_faults

    faults = {fault.path: fault.fault for fault in derived_faults(files)}
    if read_root(alone := Files(f"{files.location}/{ALONE}")):
        faults |= {f"{ALONE}/{path}": f for path, f in verify(alone.location).faults.items()}
    return faults

"""What `cosal distances` saves: segments, each row's neighbours, and the index for shortlists."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosal_dask.distances.descriptors import By
from cosal_dask.distances.nearest import Flags, Keys, VectorTable, as_keys, distances_in, rows_in
from cosal_dask.distances.shortlist import Effort, Shortlister
from cosal_dask.distances.vectors import Distances
from cosal_dask.store.derived.folder import DENSE, NEIGHBOURS, DerivedFolder
from cosal_dask.store.derived.segments import Segment, write_columns
from cosal_dask.store.files import Files, StorageError
from cosal_dask.store.zarr.bands import BandedArray, write_mappable
from cosal_dask.store.zarr.metadata import DamagedError, Json
from cosal_dask.store.zarr.shards import StoredGroup

BAND_ENTRIES = 2**18
_BAND_ROWS = (64, 2048)


class SavedLists:
    """The files that one record names, read as needed. docs/distances.md lists its keys."""

    def __init__(self, files: Files, record: Json) -> None:
        self.files, self.record = files, record
        self.folder: str = record.get("lists", "")
        self.by: By = record.get("by", "object")

    @classmethod
    def published(cls, files: Files) -> "SavedLists":
        return cls(files, DerivedFolder(files, NEIGHBOURS).record())

    @cached_property
    def segments(self) -> list[Segment]:
        folders = self.record.get("segments", [])
        return self.files.each(lambda folder: Segment.load(self.files, folder), folders)

    @cached_property
    def table(self) -> VectorTable:
        return VectorTable(self.files.each(Segment.vectors, self.segments))

    @cached_property
    def live(self) -> Flags:
        return self._column("live")

    @cached_property
    def reach(self) -> Distances:
        """How far each row's last neighbour is; 0 for a row without any."""
        return self._column("reach")

    @cached_property
    def shortlister(self) -> Shortlister:
        return self.load_shortlister()

    def load_shortlister(self) -> Shortlister:
        content = self._array("index").mapped(verify=True)[0]
        return Shortlister.from_bytes(content, Effort(**self.record["index"]))

    @cached_property
    def rows(self) -> BandedArray:
        return self._array("rows")

    @cached_property
    def distances(self) -> BandedArray:
        return self._array("distances")

    def read_band(self, band: int) -> Keys:
        return as_keys(self.rows.read(band), self.distances.read(band))

    def create(self, live: Flags, width: int, shortlister: Shortlister | None) -> None:
        """Write all that the bands' writers need."""
        shape, band_rows = (len(live), width), int(np.clip(BAND_ENTRIES // width, *_BAND_ROWS))
        for name, dtype in (("rows", np.int32), ("distances", np.float32)):
            BandedArray.create(self.files, f"{self.folder}/{name}", shape, dtype, band_rows)
        write_columns(self.files, f"{self.folder}/live", live=live)
        if shortlister:
            write_mappable(self.files, f"{self.folder}/index", shortlister.to_bytes()[None])

    def write_band(self, band: int, lists: Keys) -> None:
        self.rows.write(band, rows_in(lists))
        self.distances.write(band, distances_in(lists))

    def finish(self, reach: Distances) -> None:
        write_columns(self.files, f"{self.folder}/reach", reach=reach)

    def verify(self) -> None:
        """Read everything. Raises `DamagedError`."""
        for segment in self.segments:
            segment.vectors(verify=True)
            segment.ids[:]
        for name in ("live", "reach"):
            self._column(name)
        self.rows.verify()
        self.distances.verify()
        if self.record["index"]:
            self._array("index").mapped(verify=True)

    def _array(self, name: str) -> BandedArray:
        return BandedArray(self.files, f"{self.folder}/{name}")

    def _column(self, name: str) -> NDArray[Any]:
        return StoredGroup(self.files, f"{self.folder}/{name}").arrays[name][:]


def derived_faults(files: Files) -> list[DamagedError]:
    """Read all derived data. What is damaged is removed, so that it will be made again."""
    faults = []
    for kind in (NEIGHBOURS, DENSE):
        derived = DerivedFolder(files, kind)
        try:
            if (record := derived.record()) and kind == NEIGHBOURS:
                SavedLists(files, record).verify()
            elif record:
                BandedArray(files, record["distances"]).verify()
                StoredGroup(files, record["ids"]).arrays["ids"][:]
        except DamagedError as error:
            if derived.record() == record:  # or else it was only replaced meanwhile
                faults.append(error)
                with suppress(StorageError):
                    derived.clear()
    return faults

"""Reading a store."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache, partial, wraps
from itertools import chain
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from cosal_dask.errors import CosalError, UsageError
from cosal_dask.io.sources.base import Skipped
from cosal_dask.settings import Settings
from cosal_dask.store.blocks import (
    Block,
    NotInStoreError,
    blocks_of,
    gather,
    image_arrays,
    row_numbers,
)
from cosal_dask.store.commit.log import Log
from cosal_dask.store.commit.runs import read_records
from cosal_dask.store.derived.folder import results_version
from cosal_dask.store.files import Files
from cosal_dask.store.parts import DISTANCES, NO_DISTANCES, Arrays, open_part
from cosal_dask.store.zarr.metadata import DamagedError, Json

if TYPE_CHECKING:
    import pyarrow
    import xarray

    from cosal_dask.distances.descriptors import By
    from cosal_dask.distances.robust import Metric
    from cosal_dask.io.hints import Hint
    from cosal_dask.store.derived.catalogue import Catalogue, VectorRows

P = ParamSpec("P")
T = TypeVar("T")

MAX_MATRIX_BYTES = 2**32


class _View:
    """The store at one moment, with what has been read of it."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self.log = Log.load(files)
        self.recipe = self.log.current
        self.index = self.log.index(self.recipe.key)
        self.part = lru_cache(256)(partial(open_part, files))
        self.ids_in = lru_cache(1024)(self._ids_in)
        self._opening = threading.Lock()
        self._catalogue: Catalogue | None = None

    def _ids_in(self, number: int) -> list[str]:
        row = self.index.rows[number]
        start = int(row["start"])
        ids = self.part(int(row["part"])).arrays["ids"][start : start + int(row["images"])]
        return list(ids)

    def locate(self, id: str, group: str | None) -> list[tuple[str, int, int]]:
        """The group, part and row of each result for an id."""
        found = []
        for number in self.index.candidates(id):
            name, row = self.index.groups[number], self.index.rows[number]
            if group in (None, name) and id in (ids := self.ids_in(number)):
                found.append((name, int(row["part"]), int(row["start"]) + ids.index(id)))
        return found

    def rows_of(self, group: str) -> NDArray[Any]:
        rows = self.index.rows[self.index.span(group)]
        if not rows["images"].any():
            raise NotInStoreError(f"{self.files.name} has no group {group!r}")
        return rows

    def per_group(self, column: str) -> dict[str, int]:
        totals: dict[str, int] = {}
        rows = self.index.rows
        columns = (self.index.groups, rows[column].tolist(), rows["images"].tolist())
        for group, value, images in zip(*columns, strict=True):
            if images:
                totals[group] = (totals.get(group, 0) + value) % 2**63
        return totals

    @property
    def catalogue(self) -> "Catalogue":
        from cosal_dask.store.derived.catalogue import Catalogue

        with self._opening:
            self._catalogue = self._catalogue or Catalogue(self.files, self.index)
            return self._catalogue

    @cached_property
    def arrays(self) -> dict[str, tuple[tuple[int, ...], np.dtype[Any]]]:
        parts = self.index.rows["part"][self.index.rows["images"] > 0]
        arrays = image_arrays(self.part(int(parts[0]))) if len(parts) else {}
        return {name: (array.shape[1:], array.dtype) for name, array in arrays.items()}

    @cached_property
    def hints(self) -> dict[str, list["Hint"]]:
        from cosal_dask.io.hints import by_id
        from cosal_dask.store.derived.sources import kept_hints

        return by_id(kept_hints(self.files))

    @cached_property
    def group_sizes(self) -> dict[str, int]:
        return self.per_group("images")

    @cached_property
    def groups(self) -> list[str]:
        return list(self.group_sizes)

    @cached_property
    def blocks(self) -> list[Block]:
        return blocks_of(self.files.location, self.index, np.arange(len(self.index.rows)))

    @cached_property
    def block_ids(self) -> list[NDArray[np.object_]]:
        return self.files.each(lambda block: block.read(["ids"])["ids"], self.blocks)

    @cached_property
    def ids(self) -> list[str]:
        return list(dict.fromkeys(sorted(chain.from_iterable(self.block_ids))))


def _following(read: Callable[Concatenate["Store", P], T]) -> Callable[Concatenate["Store", P], T]:
    """If a part was freed since the store was opened, read from where its groups are now."""

    @wraps(read)
    def attempt(store: "Store", /, *args: P.args, **options: P.kwargs) -> T:
        while True:
            seen = store._view.log.last
            try:
                return read(store, *args, **options)
            except DamagedError:
                store.refresh()
                if store._view.log.last == seen:
                    raise

    return attempt


class Store:
    """Results as they were when opened, whatever a run does meanwhile. Threads may share it."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.files = Files(location)
        self.refresh()

    def refresh(self) -> None:
        """Move on to what the store holds now."""
        self._view = _View(self.files)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.files.location,)

    def __repr__(self) -> str:
        contents = f"{len(self)} images in {len(self.groups)} groups"
        return f"<Store {self.files.name}: {contents}, method {self.settings.method}>"

    def __len__(self) -> int:
        """The number of results. An image counts once for each group that it is in."""
        return self._view.index.images

    def __contains__(self, id: str) -> bool:
        return bool(self.groups_of(id))

    @property
    def settings(self) -> Settings:
        return self._view.recipe.settings

    @property
    def group_by(self) -> str:
        return self._view.recipe.group_by

    @property
    def revision(self) -> str:
        """Of the method's code and of its model."""
        return self._view.recipe.revision

    @property
    def source(self) -> str:
        """Where the last run found the images."""
        return str(self._view.log.header["source"])

    @property
    def columns(self) -> dict[str, str]:
        """Which of the source's columns the last run was told to take for which role."""
        return dict(self._view.log.header.get("columns", {}))

    @property
    @_following
    def ids(self) -> list[str]:
        """Every image, once, sorted. Each group's images are in this order too."""
        return self._view.ids

    @property
    def groups(self) -> list[str]:
        return self._view.groups

    @property
    def group_sizes(self) -> dict[str, int]:
        return self._view.group_sizes

    @property
    def videos(self) -> set[str]:
        """The groups that are frames of a video."""
        index = self._view.index
        return {index.groups[row] for row in np.flatnonzero(index.rows["video"])}

    @property
    def skipped(self) -> dict[str, list[Skipped]]:
        """The files that could not be used, by group."""
        return self._view.index.skipped

    def runs(self, last: int | None = None) -> list[Json]:
        """The record of each run, or of the `last` ones, oldest first."""
        return read_records(self.files, self._view.log.header["claim"], last)

    @_following
    def groups_of(self, id: str) -> list[str]:
        return [group for group, _, _ in self._view.locate(id, None)]

    def size(self, id: str, group: str | None = None) -> tuple[int, int]:
        """An image's own height and width."""
        height, width = self.read_images([id], ["sizes"], group)["sizes"][0].tolist()
        return height, width

    def map(self, id: str, group: str | None = None) -> NDArray[np.float32]:
        """Co-saliency in [0, 1], at the image's own size."""
        from cosal_dask.io.images.scaling import scale_map

        return scale_map(*self._plane("maps", id, group))

    def mask(self, id: str, group: str | None = None) -> NDArray[np.bool_]:
        """Where the common object is, at the image's own size."""
        from cosal_dask.io.images.scaling import scale_mask

        plane, size = self._plane("masks", id, group)
        given = self.given_mask(id, group or self.groups_of(id)[0])
        return given.full_mask() if given and given.fits(plane, size) else scale_mask(plane, size)

    @property
    def hints(self) -> list["Hint"]:
        """The hints that are in force."""
        return [hint for own in self._view.hints.values() for hint in own]

    def given_mask(self, id: str, group: str) -> "Hint | None":
        """The hint that gives an image's mask in a group, if any does."""
        own = self._view.hints.get(id, ())
        return next(
            (h for h in reversed(own) if h.mask and h.is_object and h.group in ("", group)), None
        )

    def table(self) -> "pyarrow.Table":
        """A row for each image in each group. docs/review.md lists the columns."""
        from cosal_dask.store.table import make_table

        return self.at_one_moment(make_table)

    def presence(self, id: str, group: str | None = None) -> float:
        """How sure it is, from 0 to 1, that the group's object is in this image."""
        return float(self.read_images([id], ["presence"], self._only(id, group))["presence"][0])

    @_following
    def read_images(
        self, ids: Sequence[str], names: Iterable[str] | None = None, group: str | None = None
    ) -> Arrays:
        """Stored arrays for some images. One in several groups is read from the first."""
        view, places = self._view, []
        for id in ids:
            if not (found := view.locate(id, group)):
                where = "" if group is None else f" in group {group!r}"
                raise NotInStoreError(f"{self.files.name} has no image {id!r}{where}")
            places.append(found[0][1:])
        parts, rows = np.array(places, np.int64).reshape(-1, 2).T
        return gather(view.part, parts, rows, names)

    @_following
    def read(
        self,
        group: str,
        names: Iterable[str] | None = None,
        rows: slice | Sequence[int] | NDArray[np.intp] = slice(None),
    ) -> Arrays:
        """A group's stored arrays, `ids` and `sizes` among them; or some `rows` of them."""
        view = self._view
        pieces = view.rows_of(group)
        parts = np.repeat(pieces["part"], pieces["images"])
        numbers = row_numbers(pieces["start"], pieces["images"])
        return gather(view.part, parts[rows], numbers[rows], names)

    @_following
    def group_distances(
        self,
        group: str,
        rows: slice = slice(None),
        columns: slice = slice(None),
        *,
        metric: "Metric | None" = None,
    ) -> NDArray[np.float32]:
        """Robust distances between a group's images, in the order of `ids`; or a block of them.

        With a `metric`, they are those of `robust_distance` on that metric.
        """
        view = self._view
        pieces = view.rows_of(group)
        count, offset = int(pieces["images"].sum()), int(pieces["distances"][0])
        if offset != NO_DISTANCES and metric is None:
            flat = view.part(int(pieces["part"][0])).arrays[DISTANCES][offset : offset + count**2]
            return flat.reshape(count, count)[rows, columns]

        from cosal_dask.distances.robust import measure_for

        names, measure = measure_for(metric)
        shape = len(range(count)[rows]), len(range(count)[columns])
        if (needed := 4 * shape[0] * shape[1]) > MAX_MATRIX_BYTES:
            raise CosalError(
                f"the distances of group {group!r} would take {needed / 2**30:.0f} GiB; "
                "ask for a block with `rows` and `columns`"
            )
        matrix = np.empty(shape, np.float32)
        if matrix.size:
            left, right = (self.read(group, names, chosen) for chosen in (rows, columns))
            for start in range(0, shape[0], 256):
                band = {name: values[start : start + 256] for name, values in left.items()}
                matrix[start : start + 256] = measure(band, right)
        return matrix

    @property
    def catalogue(self) -> "Catalogue":
        return self._view.catalogue

    @_following
    def at_one_moment(self, reading: Callable[["Store"], T]) -> T:
        """`reading(store)`, begun anew if a run frees what it reads. All its reads then agree."""
        return reading(_Moment(self))

    @_following
    def read_catalogue(self, reading: Callable[["VectorRows"], T], by: "By | None" = "object") -> T:
        return self._view.catalogue.read(reading, by)

    def vectors(
        self, ids: Sequence[str] | None = None, *, by: "By" = "object"
    ) -> NDArray[np.float32]:
        """A row for each of `ids`, or of all `self.ids`, in the space of `embed`."""
        from cosal_dask.distances.vectors import as_floats

        if isinstance(ids, str):
            raise UsageError(f"ids must be a list, such as [{ids!r}]")
        wanted = self.ids if ids is None else list(ids)
        return as_floats(self.read_catalogue(lambda rows: rows.vectors_of(wanted), by))

    @_following
    def neighbours(
        self, id: str, k: int = 10, *, context: bool = True, by: "By | None" = None
    ) -> list[tuple[str, float]]:
        """The `k` nearest images and their distances, nearest first, of the present results.

        By default they go by what `cosal distances` last went by, or else by the object.
        """
        return self._view.catalogue.neighbours(id, k, context, by)

    def dense_distances(self, rows: slice = slice(None)) -> NDArray[np.float32]:
        """Rows of the matrix that `cosal distances --dense` wrote, in the order of `ids`."""
        from cosal_dask.store.derived.dense import read_dense

        return read_dense(self.files, self._view.index, rows)

    @property
    @_following
    def arrays(self) -> dict[str, tuple[tuple[int, ...], np.dtype[Any]]]:
        """The shape and type, for one image, of each stored array."""
        return self._view.arrays

    def blocks(self, groups: Iterable[str] | None = None) -> list[Block]:
        """All images, or those of some groups, in the portions that are fastest to read."""
        view = self._view
        if groups is None:
            return view.blocks
        spans = (view.index.span(group) for group in groups)
        numbers = sorted({row for span in spans for row in range(span.start, span.stop)})
        return blocks_of(self.files.location, view.index, numbers)

    def group_versions(self) -> dict[str, int]:
        """For each group, a number that changes when its results do, and only then."""
        return self._view.per_group("content")

    @property
    def version(self) -> str:
        """Changes when any group's results do, and only then."""
        return results_version(self._view.index)

    @_following
    def to_xarray(self) -> "xarray.Dataset":
        """Every stored array, lazily, at the working size, in the order of `ids`."""
        from cosal_dask.store.dataset import to_dataset

        view = self._view
        attributes = {"source": self.source, **self.settings.model_dump()}
        return to_dataset(self.files, view.blocks, view.block_ids, attributes)

    def _only(self, id: str, group: str | None) -> str | None:
        # While a run regroups by similarity, an image is in its old group and its new one.
        is_open = group is None and self.group_by == "folder"
        if is_open and len(groups := self.groups_of(id)) > 1:
            raise CosalError(f"{id!r} is in the groups {groups}: pick one with `group=`")
        return group

    def _plane(self, name: str, id: str, group: str | None) -> tuple[NDArray[Any], tuple[int, int]]:
        found = self.read_images([id], [name, "sizes"], self._only(id, group))
        height, width = found["sizes"][0].tolist()
        return found[name][0], (height, width)


class _Moment(Store):
    """A store that never moves on."""

    def __init__(self, store: Store) -> None:
        self.files, self._view = store.files, store._view

    def refresh(self) -> None:
        pass


def open_store(location: str | os.PathLike[str]) -> Store:
    """Open a store for reading.

    Parameters
    ----------
    location : path or URL

    Returns
    -------
    Store

    Examples
    --------
    >>> store = cd.open_store("out.zarr")
    >>> store.groups, store.mask("dahlia/1.jpg").shape
    (['badge', 'dahlia', 'espresso'], (360, 480))
    """
    return Store(location)

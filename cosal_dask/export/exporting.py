"""A store's results as files that other tools read."""

import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar, get_args

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.collection import Source, outputs, read_image, redact
from cosal_dask.collection.decoding import Pixels
from cosal_dask.collection.urls import is_url
from cosal_dask.errors import CosalError, UsageError
from cosal_dask.export import coco
from cosal_dask.export.snapping import snap_mask
from cosal_dask.parallel import thread_map
from cosal_dask.resize import scale_mask
from cosal_dask.results import Result, StoreLike, as_store, full_size_map, source_of, walk
from cosal_dask.store import Store

T = TypeVar("T")
What = Literal["maps", "masks", "cutouts", "coco"]


@dataclass
class Exported:
    """How many results were written, and why each of the others was not, by id."""

    written: int = 0
    skipped: dict[str, str] = field(default_factory=dict)


def export(
    store: StoreLike,
    folder: str | os.PathLike[str],
    what: What = "maps",
    *,
    source: str | os.PathLike[str] | None = None,
    snap: bool = True,
    threads: int | None = None,
    progress: Callable[[], object] = lambda: None,
) -> Exported:
    """Write `folder/<group>/<stem>.png` at each image's own size, or `folder/coco.json`.

    Cutouts, and masks with `snap`, read the images again: from `source` if they have moved.
    """
    if what not in get_args(What):
        raise UsageError(f"cannot export {what!r}; choose from {', '.join(get_args(What))}")
    if is_url(os.fspath(folder)):
        raise UsageError(f"cannot export to {redact(os.fspath(folder))}; name a local folder")
    store = as_store(store)
    needs_pixels = what == "cutouts" or (snap and what != "maps")
    images = source_of(store, source) if needs_pixels else None
    job = _Export(store, Path(folder), images, snap, threads, progress)
    if what == "coco":
        job.write_coco()
    else:
        draw = {"maps": full_size_map, "masks": job.draw_mask, "cutouts": job.draw_cutout}[what]
        job.write_pictures("maps" if what == "maps" else "masks", draw)
    return job.outcome


@dataclass
class _Export:
    store: Store
    folder: Path
    source: Source | None
    snap: bool
    threads: int | None
    progress: Callable[[], object]
    outcome: Exported = field(default_factory=Exported)

    def write_pictures(self, array: str, draw: Callable[[Result], Pixels]) -> None:
        is_new = not self.folder.exists()
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(prefix=".probe", dir=self.folder) as probe:
            fold_case = (self.folder / Path(probe.name).name.upper()).exists()
        for result in () if is_new else walk(self.store, [], fold_case):
            path = f"{self.folder}/{result.name}.png"
            if os.path.lexists(path) and not outputs.is_our_output(path):
                raise _in_the_way(path)
        outputs.mark_folder(self.folder)
        made: set[Path] = set()

        def write(result: Result) -> None:
            path, picture = self.folder / f"{result.name}.png", draw(result)
            if path.parent not in made:
                path.parent.mkdir(parents=True, exist_ok=True)
                made.add(path.parent)
            outputs.write_png(path, picture)

        for _ in self._each(write, walk(self.store, [array], fold_case)):
            pass

    def write_coco(self) -> None:
        path = self.folder / coco.FILE_NAME
        if path.exists() and not coco.is_our_file(path):
            raise _in_the_way(path)
        self.folder.mkdir(parents=True, exist_ok=True)

        def describe(result: Result) -> tuple[Result, str, coco.Json | None]:
            file_name = self.source.path_of(result.id) if self.source else result.id
            return result, file_name, coco.describe_mask(self._mask(result))

        results = walk(self.store, ["masks", "presence"])
        coco.write_coco(path, self.store.groups, self._each(describe, results))

    def draw_mask(self, result: Result) -> Pixels:
        return self._mask(result).view(np.uint8) * np.uint8(255)

    def draw_cutout(self, result: Result) -> Pixels:
        image = self._image(result)
        opaque = cv2.cvtColor(image, cv2.COLOR_RGB2BGRA)
        # The background is erased, not just hidden: it would travel with the file.
        return np.asarray(cv2.copyTo(opaque, self._mask(result, image).view(np.uint8)))

    def _mask(self, result: Result, image: Pixels | None = None) -> NDArray[np.bool_]:
        stored = result.arrays["masks"]
        if not self.snap or not stored.any():
            return scale_mask(stored, result.size)
        return snap_mask(stored, self._image(result) if image is None else image)

    def _image(self, result: Result) -> Pixels:
        assert self.source is not None
        image = read_image(self.source.find(result.id))
        if image.shape[:2] != result.size:
            raise CosalError("the image has changed size since the run; run again first")
        return image

    def _each(self, work: Callable[[Result], T], results: Iterator[Result]) -> Iterator[T]:
        def attempt(result: Result) -> tuple[str, T | CosalError]:
            try:
                return result.id, work(result)
            except CosalError as error:
                return result.id, CosalError(str(error))

        for id, value in thread_map(attempt, results, self.threads):
            self.progress()
            if isinstance(value, CosalError):
                self.outcome.skipped[id] = str(value)
            else:
                self.outcome.written += 1
                yield value
        if self.outcome.skipped and not self.outcome.written:
            cause = next(iter(self.outcome.skipped.values()))
            raise CosalError(f"no image could be read ({cause}); say where they are with --source")


def _in_the_way(path: str | Path) -> CosalError:
    return CosalError(f"{path} exists and cosal did not write it; export to another folder")

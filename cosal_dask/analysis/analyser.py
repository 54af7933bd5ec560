"""Groups of decoded images in; maps, masks and descriptors out."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cosal_dask.analysis.references import Images, content_keys, content_order, sample_indices
from cosal_dask.distances.descriptors import describe
from cosal_dask.errors import CosalError, UsageError
from cosal_dask.host.threads import cores, thread_each
from cosal_dask.io.hints import Hint
from cosal_dask.io.images.scaling import Size
from cosal_dask.kernels import Array, Backend, Device, DeviceName, choose_device, load_backend
from cosal_dask.saliency.batch import Batch, Marks, Saliency
from cosal_dask.saliency.scaling import as_bytes
from cosal_dask.saliency.segmentation import segment
from cosal_dask.saliency.video.foreground import Clip, follow_object
from cosal_dask.saliency.video.motion import Motion
from cosal_dask.settings import Settings

Arrays = dict[str, NDArray[Any]]
Order = NDArray[np.intp]  # the positions of a video's frames, in order of time

BYTES_PER_PIXEL = 48  # peak working memory, apart from what the methods do in slabs

_loading = threading.Lock()


def device_for(settings: Settings, name: DeviceName, images: int | None = None) -> Device:
    """`choose_device`, where "auto" takes only a GPU that the method can use."""
    device = choose_device(name, images, settings.cost)
    try:
        if device == "cuda":
            settings.revision(device)
    except CosalError:
        if name == "cuda":
            raise
        return "cpu"
    return device


def shared_analyser(
    settings: Settings, device: Device, threads: int | None = None, is_query: bool = False
) -> "Analyser":
    """Keeps a method's model loaded from one call, or task, to the next."""
    with _loading:
        return _load(settings, settings.revision(), device, threads or cores(), is_query)


@lru_cache(maxsize=3)
def _load(
    settings: Settings, revision: str, device: Device, threads: int, is_query: bool
) -> "Analyser":
    return Analyser(settings, device, threads, is_query=is_query)


def within_visible(arrays: Arrays, visible: Iterable[NDArray[np.bool_] | None]) -> Arrays:
    """Clear maps and masks, in place, where their images are transparent. None is opaque."""
    for row, shown in enumerate(visible):
        if shown is not None:
            arrays["maps"][row] *= shown
            arrays["masks"][row] *= shown
    return arrays


class Pointer(NamedTuple):
    """A hint at the working size."""

    image: Images  # (side, side, 3)
    plane: NDArray[np.float32]  # how much of each pixel it marks
    is_object: bool
    is_whole: bool
    is_mask: bool  # which is then kept as it is

    @classmethod
    def of(cls, hint: Hint, image: Images, size: Size) -> "Pointer":
        plane, is_whole = hint.plane(size, len(image)), len(hint.place) != 2
        return cls(image, plane, hint.is_object, is_whole, bool(hint.mask))


def check_takes_hints(settings: Settings) -> None:
    if not settings.record.takes_hints:
        raise UsageError(f"method {settings.method} cannot use hints; method semantic can")


@dataclass(frozen=True)
class _Unit:
    """One group, or one chunk of a group, as a batch holds it."""

    images: Images
    keys: NDArray[np.uint64]
    references: int
    wanted: NDArray[np.intp]  # the rows to return, in the caller's order
    clip: Clip | None
    pointers: Sequence[Pointer] = ()
    motion: Motion | None = None

    @classmethod
    def whole(cls, images: Images, order: Order | None) -> Self:
        # Copies of one picture are one piece of evidence, and get one result.
        keys, first, rows = np.unique(content_keys(images), True, True)
        # The references go first, and are of every brightness.
        ranks = np.argsort(~np.isin(range(len(keys)), sample_indices(len(keys))), kind="stable")
        rows, references = np.argsort(ranks)[rows], len(sample_indices(len(keys)))
        clip = None if order is None else Clip.whole(rows[order])
        return cls(images[first[ranks]], keys[ranks], references, rows, clip)

    @classmethod
    def chunk(cls, images: Images, order: Order | None, references: Images) -> Self:
        ranks = content_order(references)
        joined = np.concatenate([references[ranks], images])
        rows = np.arange(len(references), len(joined))
        clip = None if order is None else Clip.chunk(np.argsort(ranks), rows[order])
        return cls(joined, content_keys(joined), len(references), rows, clip)

    def with_motion(self) -> Self:
        return replace(self, motion=self.clip.motion(self.images)) if self.clip else self


def _marks(units: Sequence[_Unit]) -> Marks | None:
    # An empty mask says only that its own image lacks the object.
    rows = [(n, *p[:4]) for n, unit in enumerate(units) for p in unit.pointers if p.plane.any()]
    return Marks(*map(np.array, zip(*rows, strict=True))) if rows else None


class Analyser:
    """Runs one method on one device. It holds the method's model, so keep one per process.

    Each thread takes images of its own. For a query, which is one image, they all work on that.
    """

    def __init__(
        self,
        settings: Settings,
        device: Device = "cpu",
        threads: int = 1,
        *,
        backend: Backend | None = None,
        is_query: bool = False,
    ) -> None:
        self.settings = settings
        self.backend = backend or load_backend(device)
        self.method = settings.load(self.backend, threads, is_query)
        self._threads = cores() if self.backend.device == "cuda" else threads

    def analyse(
        self,
        groups: Sequence[Images],
        video: Sequence[Order | None] | None = None,
        references: Images | None = None,
        hints: Sequence[Sequence[Pointer]] | None = None,
    ) -> list[Arrays]:
        """Whole groups, or chunks of the one that `references` stand for: (m, side, side, 3)."""
        pairs = zip(groups, video or [None] * len(groups), strict=True)
        if references is None or not len(references):
            units = [_Unit.whole(*pair) for pair in pairs]
        else:
            units = [_Unit.chunk(*pair, references) for pair in pairs]
        for number, own in enumerate(hints or ()):
            if own:  # which say what is meant in a video too, rather than motion
                units[number] = replace(units[number], clip=None, pointers=own)
        if self.settings.record.uses_motion and any(unit.clip for unit in units):
            units = thread_each(_Unit.with_motion, units, self._threads)
        return self._in_batches(units)

    def _in_batches(self, units: list[_Unit]) -> list[Arrays]:
        results: list[Arrays] = []
        usable = self.backend.batch_bytes
        ends = np.cumsum([0, *(len(unit.images) for unit in units)])
        while (done := len(results)) < len(units):
            room = self.backend.batch_bytes // (BYTES_PER_PIXEL * self.settings.side**2)
            fitting = int(np.searchsorted(ends, ends[done] + room, "right")) - 1
            stop = max(fitting, done + 1)
            try:
                with self.backend.guard():
                    results += self._one_batch(units[done:stop])
            except MemoryError:
                if room == 0:
                    self.backend.batch_bytes = usable  # one group's failure must not slow the rest
                    raise
                self.backend.shrink()
        return results

    def _one_batch(self, units: list[_Unit]) -> list[Arrays]:
        backend, images = self.backend, np.concatenate([unit.images for unit in units])
        sizes = np.array([len(unit.images) for unit in units])
        references = np.array([unit.references for unit in units])
        keys = np.concatenate([unit.keys for unit in units])
        with backend.turn():
            batch = Batch(
                backend, backend.to_device(images), sizes, references, keys, _marks(units)
            )
            arrays = {
                name: backend.to_host(array) for name, array in self.on_device(batch, units).items()
            }
        return [
            {name: array[start + unit.wanted] for name, array in arrays.items()}
            for unit, start in zip(units, batch.starts, strict=True)
        ]

    def on_device(self, batch: Batch, units: Sequence[_Unit] = ()) -> dict[str, Array]:
        """Every stage, with nothing copied to the host."""
        found = self.method(batch)
        outlines = batch.images.copy() if any(unit.motion for unit in units) else batch.images
        for unit, start in zip(units, batch.starts, strict=False):
            if unit.clip and unit.motion:
                follow_object(
                    self.backend, unit.images, unit.clip, unit.motion, found, outlines, start
                )
        found, given = found[:], self._follow_hints(batch, units, found)  # frees any patch tokens
        slabs = self.backend.slabs(len(outlines), 16 * self.settings.side**2)
        parts = [self._finish(batch.images[rows], outlines[rows], found[rows]) for rows in slabs]
        arrays = {name: self.backend.xp.concatenate([p[name] for p in parts]) for name in parts[0]}
        for row in given:
            arrays["masks"][row] = found.maps[row] > 0.5
        return arrays

    def _follow_hints(self, batch: Batch, units: Sequence[_Unit], found: Saliency) -> list[int]:
        """Make the hinted images agree with their hints. Returns the rows of given masks."""
        given = []
        for unit, start in zip(units, batch.starts.tolist(), strict=False):
            pointers = sorted(unit.pointers, key=lambda pointer: pointer.is_object)
            for image, plane, is_object, _, is_mask in pointers:
                rows = start + np.flatnonzero(unit.keys == content_keys(image[None]))
                for row in rows.tolist():
                    marked = self.backend.to_device(plane)
                    if is_mask:
                        found.maps[row] = marked if is_object else found.maps[row] * (1 - marked)
                        given.append(row)
                    if is_object:
                        found.presence[row] = float(plane.any())
        return given

    def _finish(self, images: Array, outlines: Array, found: Saliency) -> dict[str, Array]:
        masks = segment(self.backend, outlines, found.maps, smoothness=self.settings.smoothness)
        if self.settings.record.empties_masks:
            masks &= (found.presence >= 0.5)[:, None, None]
        return {
            "maps": as_bytes(found.maps),
            "masks": masks.astype(np.uint8),
            "presence": found.presence,
            **describe(self.backend, images, found, masks),
        }

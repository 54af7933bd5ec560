"""Groups of decoded images in; maps, masks and descriptors out."""

import hashlib
import threading
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosal_dask.errors import CosalError
from cosal_dask.kernels import Array, Backend, Device, DeviceName, choose_device, load_backend
from cosal_dask.retrieval.descriptors import describe
from cosal_dask.saliency.batch import Batch
from cosal_dask.saliency.methods import load_method
from cosal_dask.saliency.scaling import as_bytes
from cosal_dask.saliency.segmentation import segment
from cosal_dask.saliency.video import Clip, follow_object
from cosal_dask.settings import Settings

Images = NDArray[np.uint8]
Arrays = dict[str, NDArray[Any]]
Order = NDArray[np.intp]  # the positions of a video's frames, in order of time

CHUNK = 256  # the most images of one group that are analysed together
SAMPLE = 48  # the most images that a group's model is fitted on
BYTES_PER_PIXEL = 48  # peak working memory, apart from what the methods do in slabs


def check_available(settings: Settings, device: Device = "cpu") -> str:
    """Name the weights that the method would load, or raise `CosalError` if it could not start."""
    if settings.method != "semantic":
        return ""
    from cosal_dask.saliency.semantic.model import open_model
    from cosal_dask.saliency.semantic.runtime import check_runtime

    model = open_model(settings.model)
    check_runtime(model, device)
    return model.digest


def device_for(settings: Settings, name: DeviceName, images: int | None = None) -> Device:
    """`choose_device`, where "auto" takes only a GPU that the method can use."""
    device = choose_device(name, images and images * settings.effort)
    try:
        if device == "cuda":
            check_available(settings, device)
    except CosalError:
        if name == "cuda":
            raise
        return "cpu"
    return device


def revision_of(settings: Settings) -> str:
    """All that results depend on besides the settings: the method's code and its weights."""
    return f"{settings.revision} {check_available(settings)}".strip()


def sample_indices(count: int, in_pairs: bool = False) -> list[int]:
    """The images that stand for a group of `count`, evenly spaced. Pairs of frames show motion."""
    taken = min(count, SAMPLE)
    if in_pairs and count > 2 * SAMPLE:
        return [first + i for first in sample_indices(count)[::2] for i in (0, 1)]
    return [(2 * i + 1) * count // (2 * taken) for i in range(taken)]


def content_keys(images: Images) -> NDArray[np.uint64]:
    """A number for each image that rises with its brightness, so that noise leaves their order.

    The low bits, a hash, tell apart pictures that are equally bright.
    """
    digests = (hashlib.sha256(np.ascontiguousarray(image).data).digest()[:8] for image in images)
    brightness = images.reshape(len(images), -1).sum(axis=1, dtype=np.uint32).astype(np.uint64)
    return np.asarray(brightness << 38 | np.frombuffer(b"".join(digests), "<u8") >> 26)


def content_order(images: Images) -> NDArray[np.intp]:
    """An order in which names and listing order play no part."""
    return np.argsort(content_keys(images))


def within_visible(arrays: Arrays, visible: Iterable[NDArray[np.bool_] | None]) -> Arrays:
    """Clear maps and masks, in place, where their images are transparent. None is opaque."""
    for row, shown in enumerate(visible):
        if shown is not None:
            arrays["maps"][row] *= shown
            arrays["masks"][row] *= shown
    return arrays


@dataclass(frozen=True)
class _Unit:
    """One group, or one chunk of a group, as a batch holds it."""

    images: Images
    keys: NDArray[np.uint64]
    references: int
    wanted: NDArray[np.intp]  # the rows to return, in the caller's order
    clip: Clip | None


class Analyser:
    """Runs one method on one device. It holds the method's model, so keep one per process."""

    def __init__(
        self,
        settings: Settings,
        device: Device = "cpu",
        threads: int = 1,
        *,
        backend: Backend | None = None,
    ) -> None:
        self.settings = settings
        self.backend = backend or load_backend(device)
        self._method = load_method(settings, self.backend, threads)
        # Threads take turns on a GPU, while the others order, copy, read or write.
        self._turn = threading.Lock() if self.backend.device == "cuda" else nullcontext()

    def analyse(
        self, groups: Sequence[Images], video: Sequence[Order | None] | None = None
    ) -> list[Arrays]:
        """Whole groups, each (m, side, side, 3) with 1 <= m <= CHUNK."""
        units = []
        for images, order in zip(groups, video or [None] * len(groups), strict=True):
            # Copies of one picture are one piece of evidence, and get one result.
            keys, first, rows = np.unique(content_keys(images), True, True)
            # The references go first, and are of every brightness.
            ranks = np.argsort(~np.isin(range(len(keys)), sample_indices(len(keys))), kind="stable")
            keys, first, rows = keys[ranks], first[ranks], np.argsort(ranks)[rows]
            clip = None if order is None else Clip.whole(rows[order])
            units.append(_Unit(images[first], keys, min(len(keys), SAMPLE), rows, clip))
        return self._in_batches(units)

    def analyse_chunk(self, images: Images, sample: Images, video: Order | None = None) -> Arrays:
        """Up to CHUNK images of a larger group, whose images at `sample_indices` are `sample`."""
        order = content_order(sample)
        joined = np.concatenate([sample[order], images])
        rows = np.arange(len(sample), len(joined))
        clip = None if video is None else Clip.chunk(np.argsort(order), rows[video])
        unit = _Unit(joined, content_keys(joined), len(sample), rows, clip)
        return self._in_batches([unit])[0]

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
        with self._turn:
            batch = Batch(backend, backend.to_device(images), sizes, references, keys)
            arrays = {
                name: backend.to_host(array) for name, array in self.on_device(batch, units).items()
            }
        return [
            {name: array[start + unit.wanted] for name, array in arrays.items()}
            for unit, start in zip(units, batch.starts, strict=True)
        ]

    def on_device(self, batch: Batch, units: Sequence[_Unit] = ()) -> dict[str, Array]:
        """Every stage, with nothing copied to the host."""
        found = self._method(batch)
        for unit, start in zip(units, batch.starts, strict=False):
            if unit.clip and self.settings.method in ("fused", "semantic"):
                follow_object(self.backend, unit.images, unit.clip, found, start)
        cut = partial(segment, self.backend, smoothness=self.settings.smoothness)
        masks = self.backend.in_slabs(cut, 16 * self.settings.side**2, batch.images, found.maps)
        if self.settings.method == "semantic":
            masks &= (found.presence >= 0.5)[:, None, None]
        return {
            "maps": as_bytes(found.maps),
            "masks": masks.astype(np.uint8),
            "presence": found.presence,
            **describe(self.backend, batch.images, found, masks),
        }

"""`detect`: one group of images, in this process, with no cluster and no store."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.analysis import (
    CHUNK,
    Analyser,
    Arrays,
    Order,
    content_order,
    device_for,
    sample_indices,
    within_visible,
)
from cosal_dask.collection.loading import as_picture
from cosal_dask.errors import UsageError
from cosal_dask.kernels import DeviceName
from cosal_dask.parallel import thread_map
from cosal_dask.resize import scale_map, scale_mask
from cosal_dask.retrieval.distance import distance_matrix
from cosal_dask.retrieval.printed import Metric, printed_distances
from cosal_dask.settings import Method, Settings, make_settings

# Keeps the model of `semantic` loaded from one call to the next.
_analyser = lru_cache(maxsize=2)(Analyser)


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """What `detect` found, in the order of its images. Full-size arrays are made on first use."""

    images: NDArray[np.uint8]  # at the method's working size
    sizes: list[tuple[int, int]]  # each image's own height and width
    arrays: Arrays  # what a store would hold: maps and masks at the working size, descriptors
    # By position, for the images with transparency: their visible pixels, as packed bits.
    _visible: dict[int, NDArray[np.uint8]] = field(default_factory=dict)

    @cached_property
    def maps(self) -> list[NDArray[np.float32]]:
        """Co-saliency in [0, 1], each at its image's size."""
        return self._bounded(list(map(scale_map, self.arrays["maps"], self.sizes)))

    @cached_property
    def masks(self) -> list[NDArray[np.bool_]]:
        """Where the object is, each at its image's size."""
        return self._bounded(list(map(scale_mask, self.arrays["masks"], self.sizes)))

    @property
    def presence(self) -> NDArray[np.float32]:
        """For each image, a score in [0, 1] that it holds the common object."""
        return self.arrays["presence"]

    @cached_property
    def distances(self) -> NDArray[np.float32]:
        """The robust distance between every two images, (M, M)."""
        return distance_matrix(self.arrays, self.arrays)

    def printed_distances(self, metric: Metric = "chi2") -> NDArray[np.float32]:
        """Eq. 12 as printed, (M, M). `metric` is a name, or a function of two histograms."""
        return printed_distances(self.arrays, self.arrays, metric)

    def _bounded(self, planes: list[NDArray[Any]]) -> list[NDArray[Any]]:
        for row, bits in self._visible.items():
            planes[row] *= np.unpackbits(bits, axis=1, count=self.sizes[row][1]).view(np.bool_)
        return planes

    def __len__(self) -> int:
        return len(self.sizes)

    def _repr_html_(self) -> str:
        from cosal_dask.preview import result_html

        return result_html(self.images, self.sizes, self.arrays)

    def __repr__(self) -> str:
        return f"<cosal_dask.Result of {len(self)} images>"


def detect(
    images: Iterable[Any],
    method: Method = "semantic",
    *,
    device: DeviceName = "auto",
    video: bool = False,
    **settings: Any,
) -> Result:
    """Find the object that `images` have in common.

    Each image is a path, a URL, a Pillow image or an array (grey, RGB or RGBA). With `video`
    they are frames, in order, and motion is used too. Further keywords are fields of `Settings`.

    >>> from skimage import data
    >>> left, right, _ = data.stereo_motorcycle()
    >>> result = detect([left, right])
    >>> result.masks[0].shape, result.distances.shape
    ((500, 741), (2, 2))
    """
    chosen: Settings = make_settings(method=method, **settings)
    video = video or chosen.frames
    is_one_array = isinstance(images, np.ndarray) and images.ndim < 4 and images.shape[-1] <= 4
    if isinstance(images, str | os.PathLike) or is_one_array:
        raise UsageError("detect takes a list of images; for a folder, use run")
    # Threads work behind the iterator, which may reuse its buffer for the next image.
    held = (i if isinstance(i, str | os.PathLike) else as_picture(i) for i in images)
    scaled = list(thread_map(partial(_scale, side=chosen.side), held))
    if not scaled:
        raise UsageError("detect needs at least one image")
    squares, sizes, visible, bits = zip(*scaled, strict=True)
    pixels = np.stack(squares)
    analyser = _analyser(chosen, device_for(chosen, device, len(pixels)), cv2.getNumberOfCPUs())
    arrays = within_visible(_analyse(analyser, pixels, video), visible)
    return Result(pixels, list(sizes), arrays, {i: b for i, b in enumerate(bits) if b is not None})


def _scale(image: Any, side: int) -> tuple[Any, ...]:
    """Its pixels at the working size, its size, and what is visible at both sizes."""
    picture = as_picture(image, side)
    bits = None if picture.alpha is None else np.packbits(picture.alpha, axis=1)
    return picture.rgb(side), picture.size, picture.visible(side), bits


def _analyse(analyser: Analyser, pixels: NDArray[np.uint8], video: bool) -> Arrays:
    def order_of(frames: NDArray[np.uint8]) -> Order | None:
        return np.arange(len(frames)) if video else None

    if len(pixels) <= CHUNK:
        return analyser.analyse([pixels], [order_of(pixels)])[0]
    order = np.arange(len(pixels)) if video else content_order(pixels)
    sample = pixels[order[sample_indices(len(pixels), in_pairs=video)]]
    parts = (pixels[start : start + CHUNK] for start in range(0, len(pixels), CHUNK))
    chunks = [analyser.analyse_chunk(part, sample, order_of(part)) for part in parts]
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

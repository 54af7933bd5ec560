"""`detect`: one group of images, in this process, with no cluster and no store."""

import os
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from pathlib import PurePath
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from cosal_dask.analysis.analyser import (
    Analyser,
    Arrays,
    Pointer,
    check_takes_hints,
    device_for,
    shared_analyser,
    within_visible,
)
from cosal_dask.analysis.references import (
    CHUNK,
    content_order,
    in_chunks,
    reference_rows,
)
from cosal_dask.distances.descriptors import By, vectors_name
from cosal_dask.distances.robust import Metric, measure_for, robust_distances
from cosal_dask.distances.vectors import as_floats, distance_matrix
from cosal_dask.errors import UsageError
from cosal_dask.host.threads import thread_map
from cosal_dask.io.hints import Hint, HintsLike, read_hints
from cosal_dask.io.images.scaling import scale_map, scale_mask
from cosal_dask.io.loading import FileContent, as_picture
from cosal_dask.kernels import DeviceName
from cosal_dask.settings import Keywords, Settings, make_settings

_AMBIGUOUS = -1


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """What `detect` found, in the order of its images. Full-size arrays are made on first use."""

    images: NDArray[np.uint8]  # at the method's working size
    sizes: list[tuple[int, int]]  # each image's own height and width
    arrays: Arrays  # what a store would hold: maps and masks at the working size, descriptors
    # By position, for the images with transparency: their visible pixels, as packed bits.
    _visible: dict[int, NDArray[np.uint8]] = field(default_factory=dict)
    _given: dict[int, Hint] = field(default_factory=dict)  # the hints that are masks

    @cached_property
    def maps(self) -> list[NDArray[np.float32]]:
        """Co-saliency in [0, 1], each at its image's size."""
        return self._bounded(list(map(scale_map, self.arrays["maps"], self.sizes)))

    @cached_property
    def masks(self) -> list[NDArray[np.bool_]]:
        """Where the object is, each at its image's size."""
        masks = self._bounded(list(map(scale_mask, self.arrays["masks"], self.sizes)))
        return [self._given[n].full_mask() if n in self._given else m for n, m in enumerate(masks)]

    @property
    def presence(self) -> NDArray[np.float32]:
        """For each image, a score in [0, 1] that it holds the common object."""
        return self.arrays["presence"]

    @cached_property
    def distances(self) -> NDArray[np.float32]:
        """The default distance between every two images: (M, M)."""
        return distance_matrix(self.arrays, self.arrays)

    def printed_distances(self, metric: Metric = "chi2") -> NDArray[np.float32]:
        """What `robust_distance` gives on this metric, between every two images: (M, M)."""
        return robust_distances(self.arrays, self.arrays, metric)

    def _bounded(self, planes: list[NDArray[Any]]) -> list[NDArray[Any]]:
        for row, bits in self._visible.items():
            planes[row] *= np.unpackbits(bits, axis=1, count=self.sizes[row][1]).view(np.bool_)
        return planes

    def __len__(self) -> int:
        return len(self.sizes)

    def _repr_html_(self) -> str:
        from cosal_dask.io.previews import result_html

        return result_html(self.images, self.sizes, self.arrays)

    def __repr__(self) -> str:
        return f"<cosal_dask.Result of {len(self)} images>"


def detect(
    images: Iterable[Any],
    method: str = "semantic",
    *,
    device: DeviceName = "auto",
    video: bool = False,
    hints: HintsLike | None = None,
    **settings: Unpack[Keywords],
) -> Result:
    """Find the object that some images have in common.

    Parameters
    ----------
    images : iterable
        Paths, URLs, files' bytes, open files, Pillow images, or grey, RGB or RGBA arrays. They are
        one group.
    method, **settings
        The method and the other fields of `Settings`.
    device : {"auto", "cpu", "cuda"}
        "auto" takes a GPU if there is one and the group is large enough.
    video : bool
        Whether the images are frames, in order. Motion then says which object is meant.
    hints : list of dict, or the path of a hints file, optional
        Which object is meant. Each has an "id", which is an image's position or its path as given,
        and "x" and "y", those with "width" and "height", or a "mask". An "is_object" of False means
        "not this".

    Returns
    -------
    Result

    Raises
    ------
    CosalError
        If an image cannot be read.

    Examples
    --------
    >>> result = cd.detect(["photos/dahlia/1.jpg", "photos/dahlia/2.jpg"])
    >>> result.masks[0].shape, result.distances.shape
    ((360, 480), (2, 2))
    """
    chosen: Settings = make_settings(method=method, **settings)
    video = video or chosen.frames
    rows: dict[str, int] = {}
    pixels, sizes, visible, bits = _read_all(_naming(images, rows), chosen.side, "detect")
    pointers, given = [], dict[int, Hint]()
    for hint in (
        read_hints(hints, lambda id, _: sizes[_row_of(id, rows)]) if hints is not None else ()
    ):
        check_takes_hints(chosen)
        row = _row_of(hint.id, rows)
        pointers.append(Pointer.of(hint, pixels[row], sizes[row]))
        given |= {row: hint} if hint.mask and hint.is_object else {}
    analyser = shared_analyser(chosen, device_for(chosen, device, len(pixels)))
    arrays = within_visible(_analyse(analyser, pixels, video, pointers), visible)
    return Result(
        pixels, list(sizes), arrays, {i: b for i, b in enumerate(bits) if b is not None}, given
    )


def _naming(images: Iterable[Any], rows: dict[str, int]) -> Iterator[Any]:
    """The images, while `rows` learns what each may be called."""
    _check_list(images, "detect")
    for row, image in enumerate(images):
        if isinstance(image, str | os.PathLike):
            path = os.fspath(image)
            rows |= {path: row}
            for name in (PurePath(path).name, "/".join(PurePath(path).parts[-2:])):
                rows[name] = row if rows.get(name, row) == row else _AMBIGUOUS
        rows[str(row)] = row
        yield image


def _row_of(id: str, rows: dict[str, int]) -> int:
    if rows.get(id, _AMBIGUOUS) == _AMBIGUOUS:
        raise UsageError(f"{id} is not the position or the path of one image")
    return rows[id]


def embed(
    images: Iterable[Any],
    method: str = "semantic",
    *,
    by: By = "object",
    device: DeviceName = "auto",
    **settings: Unpack[Keywords],
) -> NDArray[np.float32]:
    """Describe each image alone by a vector, for a search engine of your own.

    Parameters
    ----------
    images, method, device, **settings
        As for `detect`.
    by : {"object", "scene"}
        Whether a vector describes the image's object, or the whole image.

    Returns
    -------
    array of shape (n, d)
        Rows of about unit length, whose squared Euclidean distance is the default distance. They
        are in the space of `Store.vectors`, for a store of the same method, model and version.

    Examples
    --------
    >>> cd.embed(["photos/dahlia/1.jpg", "photos/espresso/1.jpg"]).shape
    (2, 708)
    """
    chosen, name = make_settings(method=method, **settings), vectors_name(by)
    count = len(images) if isinstance(images, Sized) else None
    analyser, found = shared_analyser(chosen, device_for(chosen, device, count)), []
    remaining = _held(images, chosen.side, "embed")
    while some := list(islice(remaining, CHUNK)):
        pixels = _read_all(some, chosen.side, "embed")[0]
        found += [arrays[name].copy() for arrays in analyser.analyse(list(pixels[:, None]))]
    if not found:
        raise UsageError("embed needs at least one image")
    return as_floats(np.concatenate(found))


def _held(images: Iterable[Any], side: int, caller: str) -> Iterator[Any]:
    """Threads work behind the iterator, which may reuse its buffer for the next image."""
    _check_list(images, caller)
    return (i if isinstance(i, str | os.PathLike | bytes) else as_picture(i, side) for i in images)


def _check_list(images: Any, caller: str) -> None:
    is_one_array = isinstance(images, np.ndarray) and images.ndim < 4 and images.shape[-1] <= 4
    if isinstance(images, str | os.PathLike | FileContent) or is_one_array:
        raise UsageError(f"{caller} takes a list of images; for a folder, use run")


def _read_all(images: Iterable[Any], side: int, caller: str) -> tuple[Any, ...]:
    scaled = list(thread_map(partial(_scale, side=side), _held(images, side, caller)))
    if not scaled:
        raise UsageError(f"{caller} needs at least one image")
    squares, *rest = zip(*scaled, strict=True)
    return np.stack(squares), *rest


def _scale(image: Any, side: int) -> tuple[Any, ...]:
    """Its pixels at the working size, its size, and what is visible at both sizes."""
    picture = as_picture(image, side)
    bits = None if picture.alpha is None else np.packbits(picture.alpha, axis=1)
    return picture.rgb(side), picture.size, picture.visible(side), bits


def _analyse(
    analyser: Analyser, pixels: NDArray[np.uint8], video: bool, hints: list[Pointer]
) -> Arrays:
    order = np.arange(len(pixels)) if video else content_order(pixels)
    references = pixels[reference_rows(order, video)]
    chunks = [
        analyser.analyse([chunk], [np.arange(len(chunk)) if video else None], references, [hints])[
            0
        ]
        for chunk in in_chunks(pixels)
    ]
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def robust_distance(
    a: Any,
    b: Any,
    metric: Metric | None = "chi2",
    method: str = "semantic",
    **settings: Unpack[Keywords],
) -> float:
    """The distance between two images, in which their common object outweighs their backgrounds.

    Parameters
    ----------
    a, b
        Images, as `detect` takes them.
    metric : str, function or None
        Compares two 512-bin colour histograms that each sum to 1: "chi2", "hellinger",
        "intersection", "cosine", "euclidean", "cityblock", "jensenshannon", or any function of the
        two. None gives the distance that stores hold instead.
    method, **settings
        As for `detect`.

    Returns
    -------
    float

    References
    ----------
    H. Fu, X. Cao and Z. Tu, "Cluster-based co-saliency detection", 2013, Eq. 11 and 12.

    Examples
    --------
    >>> flower, another, cup = "photos/dahlia/1.jpg", "photos/dahlia/3.jpg", "photos/espresso/1.jpg"
    >>> cd.robust_distance(flower, another) < cd.robust_distance(flower, cup)
    True
    """
    names, measure = measure_for(metric)
    arrays = detect([a, b], method, **settings).arrays
    first, second = ({name: arrays[name][i : i + 1] for name in names} for i in (0, 1))
    return float(measure(first, second)[0, 0])

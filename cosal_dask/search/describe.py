"""Describing a query as a store's own images were described."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cosal_dask.distances.descriptors import By
from cosal_dask.distances.nearest import NONE
from cosal_dask.errors import CosalError, UsageError
from cosal_dask.io.loading import as_picture, load, to_working_size
from cosal_dask.io.sources.base import Item, Skipped
from cosal_dask.store import Store
from cosal_dask.store.parts import Arrays
from cosal_dask.store.walk import source_of

if TYPE_CHECKING:
    from cosal_dask.analysis.analyser import Analyser

Box: TypeAlias = Sequence[float]  # x, y, width and height, in pixels of the upright image

MARGIN = 0.12  # of a box's size: an object is told by its outline too
_AT_ONCE = 64


def is_stored(store: Store, ids: Sequence[str], by: By = "object") -> NDArray[np.bool_]:
    return np.asarray(store.read_catalogue(lambda rows: rows.rows_of(ids) != NONE, by))


def is_file(name: str) -> bool:
    return os.path.isfile(name)  # noqa: PTH113 (Path raises for a long name)


def is_id(store: Store, image: Any) -> bool:
    """A string is an id, unless the store lacks it and it is a URL or names a file."""
    return isinstance(image, str) and (not ("://" in image or is_file(image)) or image in store)


def boxed(store: Store, image: Any, box: Box) -> NDArray[np.uint8]:
    """The pixels in and just around a box. A stored image is read from the store's source."""
    pixels = as_picture(source_of(store, None).find(image) if is_id(store, image) else image).rgb()
    if len(box) != 4:
        raise UsageError(f"a box is x, y, width and height, not {tuple(box)}")
    size, corner, extent = np.array(pixels.shape[1::-1]), np.array(box[:2]), np.array(box[2:])
    # Detectors' boxes often overhang a little.
    if not (np.minimum(corner + extent, size) - np.maximum(corner, 0) >= 1).all():
        named = ",".join(f"{value:g}" for value in box)
        raise UsageError(f"the box {named} holds no pixel of an image of {size[0]} x {size[1]}")
    left, top = (corner - MARGIN * extent).clip(0).astype(int)
    right, bottom = np.minimum(np.ceil(corner + (1 + MARGIN) * extent), size).astype(int)
    return pixels[top:bottom, left:right]


def describe_together(store: Store, images: Sequence[Any]) -> Arrays:
    """New images as one group, with a row for each."""
    analyser = _analyser(store, is_query=len(images) == 1)
    pixels = np.stack([to_working_size(image, store.settings.side)[0] for image in images])
    return analyser.analyse([pixels])[0]


def describe_each(store: Store, images: Sequence[Any]) -> Iterator[Arrays]:
    for start in range(0, len(images), _AT_ONCE):
        some = (to_working_size(each, store.settings.side) for each in images[start:][:_AT_ONCE])
        yield from _analyser(store).analyse([pixels[None] for pixels, _ in some])


def describe_items(store: Store, items: Sequence[Item]) -> Iterator[tuple[str, Arrays | Skipped]]:
    for start in range(0, len(items), _AT_ONCE):
        loaded = load(items[start : start + _AT_ONCE], store.settings.side)
        yield from ((skip.id, skip) for skip in loaded.skipped)
        found = _analyser(store).analyse([pixels[None] for pixels in loaded.pixels])
        yield from zip((item.id for item in loaded.items), found, strict=True)


def _analyser(store: Store, is_query: bool = False) -> "Analyser":
    from cosal_dask.analysis.analyser import shared_analyser  # stored ids need no method

    revision = store.settings.revision()
    if revision != store.revision:
        raise CosalError(
            f"{store.files.name} was made with revision {store.revision} of its method, and this "
            f"is {revision}: `cosal run` brings it up to date"
        )
    return shared_analyser(store.settings, "cpu", is_query=is_query)

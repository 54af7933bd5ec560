"""Describing new images as a store's own were described."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from cosal_dask.analysis import Analyser, Arrays, revision_of
from cosal_dask.collection import Item, Skipped, load, to_working_size
from cosal_dask.errors import CosalError
from cosal_dask.settings import Settings
from cosal_dask.store import Store

_AT_ONCE = 64


def describe_image(store: Store, image: Any) -> Arrays:
    """An image alone, with its own `sizes`. Each array has one row."""
    pixels, size = to_working_size(image, store.settings.side)
    return _analyser(store).analyse([pixels[None]])[0] | {"sizes": np.array([size])}


def describe_items(store: Store, items: Sequence[Item]) -> Iterator[tuple[str, Arrays | Skipped]]:
    for start in range(0, len(items), _AT_ONCE):
        loaded = load(items[start : start + _AT_ONCE], store.settings.side)
        yield from ((skip.id, skip) for skip in loaded.skipped)
        found = _analyser(store).analyse([pixels[None] for pixels in loaded.pixels])
        yield from zip((item.id for item in loaded.items), found, strict=True)


def _analyser(store: Store) -> Analyser:
    analyser, revision = _load(store.settings)
    if revision != store.revision:
        raise CosalError(
            f"{store.files.name} was made with revision {store.revision} of its method, and this "
            f"is {revision}: `cosal run` brings it up to date"
        )
    return analyser


@lru_cache(maxsize=2)
def _load(settings: Settings) -> tuple[Analyser, str]:
    revision = revision_of(settings)  # which says clearly if the model is missing
    return Analyser(settings, "cpu", cv2.getNumberOfCPUs()), revision

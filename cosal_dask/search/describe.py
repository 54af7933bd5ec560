"""Describing new images as a store's own were described."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cosal_dask.analysis.analyser import Analyser, Arrays, shared_analyser
from cosal_dask.errors import CosalError
from cosal_dask.io.loading import load, to_working_size
from cosal_dask.io.sources.base import Item, Skipped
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
    revision = store.settings.revision()
    if revision != store.revision:
        raise CosalError(
            f"{store.files.name} was made with revision {store.revision} of its method, and this "
            f"is {revision}: `cosal run` brings it up to date"
        )
    return shared_analyser(store.settings, "cpu")

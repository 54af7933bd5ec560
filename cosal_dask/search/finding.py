"""Searching a store with a new image. Only the store is read, never its source."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosal_dask.errors import UsageError
from cosal_dask.results import StoreLike, as_store
from cosal_dask.retrieval.context import POOL, context_distances
from cosal_dask.retrieval.descriptors import VECTORS
from cosal_dask.retrieval.distance import Distances
from cosal_dask.retrieval.nearest import rows_in
from cosal_dask.retrieval.pairs import PAIR_ARRAYS, pair_distances, thumbnail_pixels
from cosal_dask.retrieval.printed import Metric, measure_for
from cosal_dask.search.queries import describe_image
from cosal_dask.store.catalogue import Rowset

SHORTLIST = 50
LONGEST_SHORTLIST = 10_000
PAIR_WEIGHT = 0.2  # more than this costs precision where the scene is the subject


@dataclass(frozen=True)
class Hit:
    id: str
    distance: float
    pair_distance: float  # Eq. 12 between the query and this image, as a group of two
    size: tuple[int, int]  # the image's own height and width
    thumbnail: NDArray[np.uint8] = field(repr=False, compare=False)  # RGB, squeezed to a square
    mask: NDArray[np.bool_] = field(repr=False, compare=False)  # on it, what the query shares


def search_store(
    store: StoreLike,
    image: Any,
    k: int = 10,
    *,
    shortlist: int = SHORTLIST,
    metric: Metric | None = None,
) -> list[Hit]:
    """The `k` stored images nearest to `image` (a path, URL, array or Pillow image).

    Each of the `shortlist` nearest is paired with the query, and the pair's Eq. 12 is added to its
    distance. With a `metric`, Eq. 12 on that metric alone orders the shortlist, as printed.
    """
    if not (k >= 1 and shortlist >= 1 and max(k, shortlist) <= LONGEST_SHORTLIST):
        raise UsageError(f"k and the shortlist must be from 1 to {LONGEST_SHORTLIST:,}")
    measure_for(metric)
    store, shortlist = as_store(store), max(shortlist, k)
    query = describe_image(store, image)

    def nearest(rowset: Rowset) -> tuple[list[str], Distances]:
        if not len(rowset):
            return [], np.empty(0, np.float32)
        rows = rows_in(rowset.nearest(query[VECTORS], max(shortlist, POOL)))
        distances = context_distances(query[VECTORS], rowset.table.take(rows))
        best = np.argsort(distances, kind="stable")[:shortlist]
        return rowset.ids_of(rows[best]), distances[best]

    ids, distances = store.read_catalogue(nearest)
    if not ids:
        return []
    stored = store.read_images(ids, [*PAIR_ARRAYS, "sizes"])
    pairs, masks = pair_distances(query, stored, store.settings, metric or "chi2")
    # A copy of the query stays at 0, whichever group its stored map was made in.
    distances = pairs if metric else distances + PAIR_WEIGHT * pairs * (distances > 0)
    best = np.argsort(distances, kind="stable")[:k]
    pictures, sizes = thumbnail_pixels(stored["thumbnails"][best]), stored["sizes"].tolist()
    return [
        Hit(ids[i], float(distances[i]), float(pairs[i]), tuple(sizes[i]), picture, masks[i])
        for i, picture in zip(best, pictures, strict=True)
    ]

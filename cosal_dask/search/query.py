"""Searching a store with a new image. Only the store is read, never its source."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosal_dask.distances.context import POOL, context_distances
from cosal_dask.distances.descriptors import VECTORS
from cosal_dask.distances.nearest import rows_in
from cosal_dask.distances.pairs import PAIR_ARRAYS, pair_distances, thumbnail_pixels
from cosal_dask.distances.robust import Metric, measure_for
from cosal_dask.distances.vectors import Distances
from cosal_dask.errors import UsageError
from cosal_dask.search.describe import describe_image
from cosal_dask.store.derived.catalogue import VectorRows
from cosal_dask.store.walk import StoreLike, as_store

SHORTLIST = 50
LONGEST_SHORTLIST = 10_000
PAIR_WEIGHT = 0.2  # more than this costs precision where the scene is the subject


@dataclass(frozen=True)
class Hit:
    """One stored image that a search found."""

    id: str
    distance: float
    pair_distance: float  # `robust_distance` between the query and this image, as a group of two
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
    """Find the stored images that are nearest to a new one.

    Parameters
    ----------
    store : Store, path or URL
    image : path, URL, array or Pillow image
    k, shortlist : int
        How many hits to return, and how many candidates to pair with the query. Each pair's
        `robust_distance` is added to its distance.
    metric : str or function, optional
        Order the shortlist by `robust_distance` alone, on this metric.

    Returns
    -------
    list of Hit
        Nearest first.

    Examples
    --------
    >>> cd.search_store("out.zarr", "photos/dahlia/1.jpg", k=3)[0].id
    'dahlia/1.jpg'
    """
    if not (k >= 1 and shortlist >= 1 and max(k, shortlist) <= LONGEST_SHORTLIST):
        raise UsageError(f"k and the shortlist must be from 1 to {LONGEST_SHORTLIST:,}")
    measure_for(metric)
    store, shortlist = as_store(store), max(shortlist, k)
    query = describe_image(store, image)

    def nearest(vector_rows: VectorRows) -> tuple[list[str], Distances]:
        if not len(vector_rows):
            return [], np.empty(0, np.float32)
        rows = rows_in(vector_rows.nearest(query[VECTORS], max(shortlist, POOL)))
        distances = context_distances(query[VECTORS], vector_rows.table.take(rows))
        best = np.argsort(distances, kind="stable")[:shortlist]
        return vector_rows.ids_of(rows[best]), distances[best]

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

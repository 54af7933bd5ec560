"""Searching a store. Its source is read only for a box in a stored image."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosal_dask.distances.context import POOL, context_distances
from cosal_dask.distances.descriptors import REGION_ARRAYS, THUMBNAILS, By, vectors_name
from cosal_dask.distances.local import LOCAL_TOKENS
from cosal_dask.distances.nearest import rows_in
from cosal_dask.distances.robust import Metric, robust_distances
from cosal_dask.distances.shared import SHARED_ARRAYS, shared_masks, thumbnail_pixels
from cosal_dask.distances.vectors import Descriptors, Distances, Vectors
from cosal_dask.errors import UsageError
from cosal_dask.search.describe import Box
from cosal_dask.search.ranking import SHORTLIST, Ranking
from cosal_dask.store import Store
from cosal_dask.store.derived.catalogue import VectorRows
from cosal_dask.store.walk import StoreLike, as_store

LONGEST_SHORTLIST = 10_000


@dataclass(frozen=True)
class Hit:
    """One stored image that a search found."""

    id: str
    distance: float
    pair_distance: float  # the paper's distance, that of `robust_distance`, from the query
    size: tuple[int, int]  # the image's own height and width
    thumbnail: NDArray[np.uint8] = field(repr=False, compare=False)  # RGB, squeezed to a square
    mask: NDArray[np.bool_] = field(repr=False, compare=False)  # on it, what the query shares


def search_store(
    store: StoreLike,
    image: Any,
    k: int = 10,
    *,
    box: Box | None = None,
    by: By = "object",
    shortlist: int = SHORTLIST,
    metric: Metric | None = None,
) -> list[Hit]:
    """Find the stored images that are nearest to a query. Threads may call it on one store.

    Parameters
    ----------
    store : Store, path or URL
    image : a stored id, anything that `detect` takes for an image, or a list of those
        A string that is no id is taken for a file's name. Several examples are a group, and it
        looks for what they have in common.
    k, shortlist : int
        How many hits to return, and how many candidates to compare with the query in detail.
    box : (x, y, width, height), optional
        Look for what is in this part of the image, in pixels from its upper left corner.
    by : {"object", "scene"}
        Whether to compare the images' objects, or the whole images.
    metric : str or function, optional
        Order the shortlist by `robust_distance` alone, on this metric.

    Returns
    -------
    list of Hit
        Nearest first.

    Examples
    --------
    >>> cd.search_store("out.zarr", "dahlia/1.jpg", k=3)[0].id
    'dahlia/1.jpg'
    """
    if not (k >= 1 and shortlist >= 1 and max(k, shortlist) <= LONGEST_SHORTLIST):
        raise UsageError(f"k and the shortlist must be from 1 to {LONGEST_SHORTLIST:,}")
    ranking = Ranking(0, metric, by, shortlist)

    def search(store: Store) -> list[Hit]:
        if not len(store):
            return []
        details = [*REGION_ARRAYS, *{LOCAL_TOKENS} & store.arrays.keys()]
        query = ranking.describe(store, image, [vectors_name(by), *details], box)
        ids, distances = _candidates(store, ranking, query, max(shortlist, k))
        best = np.argsort(distances, kind="stable")[:k].tolist()
        found = store.read_images([ids[row] for row in best], [*details, *SHARED_ARRAYS, "sizes"])
        pairs = distances[best] if metric else robust_distances(query, found)[0]
        pictures, masks = thumbnail_pixels(found[THUMBNAILS]), shared_masks(query, found)
        return [
            Hit(
                ids[row], float(distances[row]), float(pairs[i]), tuple(size), pictures[i], masks[i]
            )
            for i, (row, size) in enumerate(zip(best, found["sizes"].tolist(), strict=True))
        ]

    return as_store(store).at_one_moment(search)


def _candidates(
    store: Store, ranking: Ranking, query: Descriptors, count: int
) -> tuple[list[str], Distances]:
    own = query[vectors_name(ranking.by)]

    def nearest(vector_rows: VectorRows) -> tuple[list[str], Vectors]:
        rows = rows_in(vector_rows.nearest(own, max(count, POOL)))
        return vector_rows.ids_of(rows), vector_rows.table.take(rows)

    ids, vectors = store.read_catalogue(nearest, ranking.by)
    if ranking.metric:
        ids = [ids[row] for row in np.argsort(context_distances(own, vectors))[:count].tolist()]
    return ids, ranking.distances(store, query, ids)

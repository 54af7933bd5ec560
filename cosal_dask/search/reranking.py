"""Putting another engine's candidates in the order of the robust distance."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cosal_dask.distances.context import context_distances
from cosal_dask.distances.descriptors import VECTORS
from cosal_dask.distances.nearest import NONE
from cosal_dask.distances.robust import Metric, measure_for
from cosal_dask.distances.vectors import Descriptors, Distances
from cosal_dask.errors import UsageError
from cosal_dask.store import NotInStoreError, Store
from cosal_dask.store.derived.catalogue import VectorRows
from cosal_dask.store.walk import StoreLike, as_store

KEEP = 0.6
CHANCE = 1.5  # standard errors of a correlation
_NAMED = 20


def rerank(
    store: StoreLike,
    query: Any,
    candidates: Iterable[str],
    *,
    keep: float | None = None,
    metric: Metric | None = None,
    unknown: Literal["error", "last"] = "error",
) -> list[tuple[str, float]]:
    """Put some stored images in the order of their distance from a query.

    Parameters
    ----------
    store : Store, path or URL
    query : str, Path, array or Pillow image
        A stored id, or a new image. A string that is no id is taken for a file's name.
    candidates : iterable of str
        Stored ids, in your own engine's order.
    keep : float, optional
        The weight of that order: at 0 none, at 1 about that of the distance. By default it is 0.6
        if the two agree beyond chance, and else 0.
    metric : str or function, optional
        Use `robust_distance` on this metric instead of the default distance.
    unknown : {"error", "last"}
        Whether ids that the store lacks are named in an error, or put last at an infinite distance.

    Returns
    -------
    list of (str, float)
        Ids and distances, nearest first.

    Examples
    --------
    >>> cd.rerank("out.zarr", "dahlia/1.jpg", ["espresso/1.jpg", "dahlia/2.jpg"])[0][0]
    'dahlia/2.jpg'
    """
    ids = list(candidates)
    if isinstance(candidates, str) or not all(isinstance(id, str) for id in ids):
        raise UsageError("the candidates must be a list of ids, each a string")
    if unknown not in ("error", "last"):
        raise UsageError(f"unknown must be 'error' or 'last', not {unknown!r}")
    check_options(keep, metric)
    store, ids = as_store(store), list(dict.fromkeys(ids))
    if isinstance(query, str) and (is_stored(store, [query])[0] or not _is_file(query)):
        described = descriptors_of(store, [query], metric)
    else:
        from cosal_dask.search.describe import describe_image

        described = describe_image(store, query)
    known = is_stored(store, ids) if unknown == "last" else np.ones(len(ids), bool)
    distances = np.full(len(ids), np.inf, np.float32)
    stored = [id for id, is_known in zip(ids, known, strict=True) if is_known]
    distances[known] = distances_from(store, described, stored, keep, metric)
    return [(ids[i], float(distances[i])) for i in np.argsort(distances, kind="stable")]


def check_options(keep: float | None, metric: Metric | None) -> None:
    measure_for(metric)
    if keep is not None and not 0 <= keep <= 1000:
        raise UsageError(f"keep must be from 0 to 1000, not {keep}")


def is_stored(store: Store, ids: Sequence[str]) -> Any:
    return store.read_catalogue(lambda vector_rows: vector_rows.rows_of(ids) != NONE)


def descriptors_of(store: Store, ids: Sequence[str], metric: Metric | None) -> Descriptors:
    def read(vector_rows: VectorRows) -> Descriptors | None:
        rows = vector_rows.rows_of(ids)
        if lacking := [repr(ids[i]) for i in np.flatnonzero(rows == NONE).tolist()]:
            more = f" and {len(lacking) - _NAMED:,} more" if len(lacking) > _NAMED else ""
            names = ", ".join(lacking[:_NAMED])
            raise NotInStoreError(f"{store.files.name} has no image {names}{more}")
        return None if metric else {VECTORS: vector_rows.table.take(rows)}

    return store.read_catalogue(read) or store.read_images(ids, measure_for(metric)[0])


def distances_from(
    store: Store, query: Descriptors, ids: Sequence[str], keep: float | None, metric: Metric | None
) -> Distances:
    if not ids:
        return np.empty(0, np.float32)
    candidates = descriptors_of(store, ids, metric)
    if metric is None:
        distances = context_distances(query[VECTORS], candidates[VECTORS])
    else:
        distances = measure_for(metric)[1](query, candidates)[0]
    places = np.log1p(np.arange(len(ids))) / max(np.log(len(ids)), 1)
    if keep is None:
        keep = 0 if metric else KEEP * _agreement(distances, places)
    # A copy of the query stays first.
    return np.asarray(distances + keep * places * (distances > 0), np.float32)


def _agreement(distances: Distances, places: NDArray[np.float64]) -> float:
    """1 if the given order knows something, as a good engine's does; 0 if it may be arbitrary."""
    if not np.ptp(distances):
        return 0
    significance = np.corrcoef(distances, places)[0, 1] * np.sqrt(len(places))
    return float(np.clip(significance - CHANCE, 0, 1))


def _is_file(name: str) -> bool:
    return "://" in name or os.path.isfile(name)  # noqa: PTH113 (Path raises for a long name)

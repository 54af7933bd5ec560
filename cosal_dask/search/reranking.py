"""Putting another engine's candidates in the order of the robust distance."""

import os
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cosal_dask.distances.descriptors import By
from cosal_dask.distances.local import LOCAL_TOKENS
from cosal_dask.distances.robust import Metric, measure_for
from cosal_dask.distances.vectors import Descriptors, Distances
from cosal_dask.errors import UsageError
from cosal_dask.search.describe import Box, describe_each, is_file, is_stored
from cosal_dask.search.ranking import Ranking
from cosal_dask.store import Store
from cosal_dask.store.walk import StoreLike, as_store


def rerank(
    store: StoreLike,
    query: Any,
    candidates: Iterable[Any],
    *,
    box: Box | None = None,
    by: By = "object",
    keep: float | None = None,
    metric: Metric | None = None,
    unknown: Literal["error", "last"] = "error",
) -> list[tuple[Any, float]]:
    """Put an engine's candidates in the order of their distance from a query.

    Parameters
    ----------
    store : Store, path or URL
    query, box, by
        As for `search_store`.
    candidates : iterable
        Stored ids or new images, in your own engine's order; or pairs of each and its score. Pairs
        that are not sorted by their scores, either way, are taken highest score first.
    keep : float, optional
        The weight of that order: at 0 none, at 1 about that of the distance. By default it is 0.6
        if the two agree beyond chance, and else 0.
    metric : str or function, optional
        Use `robust_distance` on this metric instead of the default distance.
    unknown : {"error", "last"}
        What becomes of a string that is no stored id. With "error" it must name a local image.
        With "last" it is put last, at an infinite distance.

    Returns
    -------
    list of (str, Path or int, float)
        Candidates and distances, nearest first. An image that has no name is given by its
        position among the candidates.

    Examples
    --------
    >>> cd.rerank("out.zarr", "dahlia/1.jpg", ["espresso/1.jpg", "dahlia/2.jpg"])[0][0]
    'dahlia/2.jpg'
    """
    if unknown not in ("error", "last"):
        raise UsageError(f"unknown must be 'error' or 'last', not {unknown!r}")
    ranking, (named, ranks) = Ranking(keep, metric, by), _ranked(candidates)
    keys, images = list(named), list(named.values())

    def measure(store: Store) -> Distances:
        own = ranking.describe(store, query, ranking.arrays(store), box)
        texts = [row for row, image in enumerate(images) if isinstance(image, str)]
        is_known = is_stored(store, [images[row] for row in texts], by)
        lacking = {row for row, known in zip(texts, is_known, strict=True) if not known}
        # Never a URL: an engine's stale id must not make a server send requests.
        aside = lacking if unknown == "last" else {row for row in lacking if is_file(images[row])}
        ids = [row for row in texts if row not in aside]
        new = sorted(set(range(len(images))) - set(texts if unknown == "last" else ids))
        distances = np.full(len(images), np.inf, np.float32)
        if rows := ids + new:
            parts = [images[row] for row in ids], [images[row] for row in new]
            distances[rows] = ranking.with_order(
                _distances(store, ranking, own, *parts), ranks[rows]
            )
        return distances

    distances = as_store(store).at_one_moment(measure)
    return [(keys[row], float(distances[row])) for row in np.argsort(distances, kind="stable")]


def _ranked(candidates: Iterable[Any]) -> tuple[dict[Any, Any], NDArray[np.intp]]:
    """Each candidate once, under the key by which it is returned, and its rank in the engine."""
    if isinstance(candidates, str | bytes | os.PathLike):
        raise UsageError("the candidates must be a list of ids or images")
    given = list(candidates.items() if isinstance(candidates, Mapping) else candidates)
    is_pair = [
        isinstance(c, tuple | list) and len(c) == 2 and isinstance(c[1], Real) for c in given
    ]
    if any(is_pair) and not all(is_pair):
        raise UsageError("either every candidate comes with a score, or none does")
    found: dict[Any, tuple[Any, float]] = {}
    for position, candidate in enumerate(given):
        image, score = candidate if is_pair[0] else (candidate, -position)
        if image is None or isinstance(image, Real):
            raise UsageError(f"the candidates must be a list of ids or images, not of {image!r}")
        found.setdefault(
            image if isinstance(image, str | os.PathLike) else position, (image, score)
        )
    scores = np.array([score for _, score in found.values()], float)
    if np.isnan(scores).any():
        raise UsageError("a candidate's score is NaN")
    costs = scores if (scores[1:] >= scores[:-1]).all() else -scores
    return {key: image for key, (image, _) in found.items()}, np.sort(costs).searchsorted(costs)


def _distances(
    store: Store, ranking: Ranking, query: Descriptors, ids: list[str], images: list[Any]
) -> Distances:
    """To the stored candidates, then to the new ones."""
    names, kept = measure_for(ranking.metric, ranking.by)[0], ranking.arrays(store)
    found = [ranking.read(store, ids, names)] if ids else []
    new = [{name: rows[name].copy() for name in kept} for rows in describe_each(store, images)]

    def tokens_of(rows: list[int]) -> Any:
        wanted = [ids[row] for row in rows if row < len(ids)]
        stored = iter(store.read_images(wanted, [LOCAL_TOKENS])[LOCAL_TOKENS] if wanted else ())
        each = (next(stored) if r < len(ids) else new[r - len(ids)][LOCAL_TOKENS][0] for r in rows)
        return np.stack(list(each))

    candidates = {name: np.concatenate([rows[name] for rows in found + new]) for name in names}
    return ranking.unordered(store, query, candidates, tokens_of)

"""Reranking by context for anyone's embeddings."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cosal_dask.distances.context import context_distances
from cosal_dask.distances.vectors import Distances
from cosal_dask.errors import UsageError


def rerank_vectors(
    query: ArrayLike,
    candidates: ArrayLike | Mapping[Any, ArrayLike],
    *,
    metric: Literal["cosine", "euclidean"] = "cosine",
) -> list[tuple[Any, float]]:
    """Order any model's embeddings by context: candidates that are alike vouch for each other.

    Parameters
    ----------
    query : array of shape (d,)
    candidates : array of shape (n, d), or a mapping from your own ids to vectors
        About the nearest 100 that your engine found.
    metric : {"cosine", "euclidean"}
        How the embeddings are meant to be compared.

    Returns
    -------
    list of (int or id, float)
        Each candidate's row or id with its distance, nearest first. A copy of the query has 0, and
        an unrelated vector about 1 or more.

    Examples
    --------
    >>> [row for row, _ in cd.rerank_vectors([1, 0], [[0, 1], [1, 0.1], [1, 0.3]])]
    [1, 2, 0]
    """
    if metric not in ("cosine", "euclidean"):
        raise UsageError(f"the metric must be 'cosine' or 'euclidean', not {metric!r}")
    ids = list(candidates) if isinstance(candidates, Mapping) else None
    given = list(candidates.values()) if isinstance(candidates, Mapping) else candidates
    own, rows = _numbers(query, "the query"), _numbers(given, "the candidates")
    if rows.shape[:1] == (0,):
        return []
    if rows.ndim != 2 or own.shape not in (rows.shape[1:], (1, rows.shape[1])):
        raise UsageError(
            f"the query must have shape (d,) and the candidates (n, d), not {own.shape} and "
            f"{rows.shape}"
        )
    rows = np.concatenate([own.reshape(1, -1), rows])
    if metric == "cosine":
        rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-300)
    # Only ratios of distances count, so any scale may be chosen: this one suits float32.
    rows -= rows[0]
    rows /= abs(rows).max() or 1
    distances = context_distances(rows[:1], rows[1:], _squared_distances)
    order = np.argsort(distances, kind="stable").tolist()
    return [(ids[row] if ids else row, float(distances[row])) for row in order]


def _numbers(values: Any, name: str) -> NDArray[np.float64]:
    try:
        numbers = np.array(values, np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} must be numbers, in rows of one length: {error}") from None
    if not np.isfinite(numbers).all():
        raise UsageError(f"{name} must be finite, but there is a NaN or an infinity")
    return numbers


def _squared_distances(rows: NDArray[np.float64], columns: NDArray[np.float64]) -> Distances:
    left, right = (np.einsum("nd,nd->n", each, each) for each in (rows, columns))
    return np.asarray((left[:, None] + right - 2 * rows @ columns.T).clip(0), np.float32)

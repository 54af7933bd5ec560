"""Ordering candidates for a query: by their vectors in context, then by the pair step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosal_dask.distances.context import GRAPH_SIZE, context_distances
from cosal_dask.distances.descriptors import LENGTH, By, vectors_name
from cosal_dask.distances.local import COUNT, LOCAL_TOKENS, local_distances
from cosal_dask.distances.robust import Metric, measure_for
from cosal_dask.distances.vectors import Descriptors, Distances, Vectors, vector_distances
from cosal_dask.errors import UsageError
from cosal_dask.search.describe import Box, boxed, describe_together, is_id
from cosal_dask.store import Store
from cosal_dask.store.parts import Arrays

SHORTLIST = 50
MOST_EXAMPLES = 256
LOCAL_WEIGHT = 2.0
KEEP = 0.6
CHANCE = 1.5  # standard errors of a correlation


@dataclass(frozen=True)
class Ranking:
    keep: float | None = None
    metric: Metric | None = None
    by: By = "object"
    shortlist: int = SHORTLIST

    def __post_init__(self) -> None:
        measure_for(self.metric, self.by)
        if self.keep is not None and not 0 <= self.keep <= 1000:
            raise UsageError(f"keep must be from 0 to 1000, not {self.keep}")

    def pairs(self, store: Store) -> bool:
        return self.metric is None and self.by == "object" and LOCAL_TOKENS in store.arrays

    def arrays(self, store: Store) -> list[str]:
        """What it needs to know of an image."""
        return [*measure_for(self.metric, self.by)[0], *[LOCAL_TOKENS] * self.pairs(store)]

    def read(self, store: Store, ids: Sequence[str], names: Sequence[str] = ()) -> Arrays:
        """The named arrays of stored images, or else its own. Unknown ids are all named."""
        found = {vectors_name(self.by): store.read_catalogue(lambda r: r.vectors_of(ids), self.by)}
        rest = [name for name in names or self.arrays(store) if name not in found]
        return found | (store.read_images(ids, rest) if rest else {})

    def describe(self, store: Store, query: Any, names: Sequence[str], box: Box | None) -> Arrays:
        """One row of each array, for an id, an image, a box in one, or a list of examples."""
        is_many = isinstance(query, list | tuple) or getattr(query, "ndim", 0) == 4
        examples = list(query) if is_many else [query]
        if not 1 <= len(examples) <= MOST_EXAMPLES:
            raise UsageError(f"a query is 1 to {MOST_EXAMPLES} images, not {len(examples)}")
        if box is not None:
            if len(examples) > 1:
                raise UsageError("a box goes with one image, not with several")
            examples = [boxed(store, examples[0], box)]
        ids = [each for each in examples if is_id(store, each)]
        new = [each for each in examples if not is_id(store, each)]
        found = [self.read(store, ids, names)] if ids else []
        found += [describe_together(store, new)] if new else []
        return {name: _merged(np.concatenate([rows[name] for rows in found])) for name in names}

    def distances(self, store: Store, query: Descriptors, ids: Sequence[str]) -> Distances:
        """To stored candidates, which come in their engine's order."""
        if not ids:
            return np.empty(0, np.float32)
        candidates = self.read(store, ids, measure_for(self.metric, self.by)[0])

        def tokens_of(rows: list[int]) -> Any:
            return store.read_images([ids[row] for row in rows], [LOCAL_TOKENS])[LOCAL_TOKENS]

        return self.with_order(self.unordered(store, query, candidates, tokens_of))

    def unordered(
        self,
        store: Store,
        query: Descriptors,
        candidates: Descriptors,
        tokens_of: Callable[[list[int]], Any],
    ) -> Distances:
        """Whatever the candidates' order. `tokens_of` reads the local tokens of some of them."""
        if self.metric is not None:
            return np.asarray(measure_for(self.metric)[1](query, candidates)[0])
        own, vectors = (each[vectors_name(self.by)] for each in (query, candidates))
        distances = context_distances(own, vectors)
        if not self.pairs(store):
            return distances
        best = np.argsort(distances, kind="stable")[: min(self.shortlist, GRAPH_SIZE)]
        joined = _joined(own, query[LOCAL_TOKENS]), _joined(vectors[best], tokens_of(best.tolist()))
        paired = context_distances(*joined, _pair_measure(own.shape[1]))
        distances += max(paired.max() - distances[best].max(), 0)  # the rest stay behind
        distances[best] = paired
        return distances

    def with_order(self, distances: Distances, ranks: NDArray[Any] | None = None) -> Distances:
        """With what the engine's order knows. `ranks` count from 0; by default, the rows'."""
        count = len(distances)
        places = np.log1p(np.arange(count) if ranks is None else ranks) / max(np.log(count), 1)
        keep = self.keep
        if keep is None:
            keep = 0 if self.metric else KEEP * _agreement(distances, places)
        # A copy of the query stays first.
        return np.asarray(distances + keep * places * (distances > 0), np.float32)


def _merged(rows: NDArray[Any]) -> NDArray[Any]:
    """Several examples as one, in which what they have in common adds up."""
    if len(rows) == 1:
        return rows
    if rows.ndim == 3:  # local tokens, which the examples take turns to give
        return np.asarray(rows[np.arange(COUNT) % len(rows), np.arange(COUNT)][None])
    mean = rows.mean(axis=0, keepdims=True)
    if rows.dtype == np.int8:
        mean = np.rint(mean * LENGTH / (np.linalg.norm(mean) + 1e-9)).clip(-127, 127)
    return np.asarray(mean, rows.dtype)


def _joined(vectors: Vectors, tokens: NDArray[np.int8]) -> Vectors:
    return np.concatenate([vectors, tokens.reshape(len(tokens), -1)], axis=1)


def _pair_measure(length: int) -> Callable[[Vectors, Vectors], Distances]:
    def measure(rows: Vectors, columns: Vectors) -> Distances:
        left, right = (each[:, length:].reshape(len(each), COUNT, -1) for each in (rows, columns))
        local = local_distances(left, left if columns is rows else right)
        return vector_distances(rows[:, :length], columns[:, :length]) + LOCAL_WEIGHT * local

    return measure


def _agreement(distances: Distances, places: NDArray[np.float64]) -> float:
    """1 if the given order knows something, as a good engine's does; 0 if it may be arbitrary."""
    if not (np.ptp(distances) and np.ptp(places)):
        return 0
    significance = np.corrcoef(distances, places)[0, 1] * np.sqrt(len(places))
    return float(np.clip(significance - CHANCE, 0, 1))

"""Reranking by context: candidates that are close to each other vouch for each other.

Similarity diffuses over the mutual-neighbour graph of the query and its candidates, and two images
are close if it reaches the same places from both (after Zhou et al., "Ranking on data manifolds").
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosal_dask.distances.vectors import Distances, vector_distances

Measure = Callable[[NDArray[Any], NDArray[Any]], Distances]  # from rows and columns to a matrix

POOL = 100  # how many candidates give the context, where the caller has the choice
NEIGHBOURS = 10
GRAPH_SIZE = 256  # the nearest candidates; any others follow them by plain distance
SHARPNESS = 6.0
ONE_SIDED = 0.1  # the weight of an edge that only one of its ends counts among its neighbours
PERSISTENCE = 0.95
PLAIN_WEIGHT = 0.1
LEAST_REACH = 0.4  # of the query's, so that a knot of near copies is not cut off
SHARE = 3  # among few candidates, at most one in this many is a neighbour


def context_distances(
    query: NDArray[Any], candidates: NDArray[Any], measure: Measure = vector_distances
) -> Distances:
    """From the one row in `query` to each candidate: 0 for its copy, over 1 if unrelated."""
    plain = measure(query, candidates)[0] * (candidates != query).any(axis=1)
    found = np.zeros(len(plain), np.float32)
    others = np.flatnonzero(plain)
    if not len(others):
        return found
    # Copies are one node, or they would be each other's only neighbours.
    rows = np.ascontiguousarray(candidates[others]).view(f"V{query.nbytes}")[:, 0]
    _, first, node_of = np.unique(rows, return_index=True, return_inverse=True)
    distinct = others[first]
    nearest = np.argsort(plain[distinct], kind="stable")[:GRAPH_SIZE]
    nodes = np.concatenate([query, candidates[distinct[nearest]]])
    apart = np.ones(len(distinct), np.float32)
    apart[nearest], reach = _diffuse(measure(nodes, nodes))
    found[others] = apart[node_of] + PLAIN_WEIGHT * plain[others] / reach
    return found


def _diffuse(distances: Distances) -> tuple[Distances, float]:
    """How little each node shares with node 0, from 0 to 1, and the radius of its neighbourhood."""
    count = len(distances)
    rank = min(NEIGHBOURS, max(count // SHARE, 1))
    np.fill_diagonal(distances, 0)
    reach = np.partition(distances, rank, axis=1)[:, rank].clip(1e-12)
    near = distances <= reach[:, None]
    scale = np.sqrt(np.maximum(reach, LEAST_REACH * reach[0]))
    links = np.exp(-SHARPNESS * np.minimum(distances / scale / scale[:, None], 5))
    links *= (near & near.T) + np.float32(ONE_SIDED) * (near | near.T)
    np.fill_diagonal(links, 0)
    np.fill_diagonal(links, links.max(axis=1))
    root_degree = np.sqrt(links.sum(axis=1, dtype=np.float64))
    spread = np.linalg.inv(np.eye(count) - PERSISTENCE * links / root_degree / root_degree[:, None])
    profiles = np.sqrt(np.maximum(spread, 0))
    profiles /= np.linalg.norm(profiles, axis=1, keepdims=True)
    return np.maximum(1 - profiles[1:] @ profiles[0], 0).astype(np.float32), float(reach[0])

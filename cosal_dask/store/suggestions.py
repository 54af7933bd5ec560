"""Finding misfiled photos: those whose nearest neighbours are mostly in one other group."""

import numpy as np
from numpy.typing import NDArray

from cosal_dask.distances import nearest
from cosal_dask.distances.nearest import NONE, Rows, distances_in, rows_in
from cosal_dask.store.derived.catalogue import VectorRows

MOST_SEARCHED = 30_000  # images; a larger store needs the lists that `cosal distances` saves
LOOKED_AT = 32  # neighbours
VOTERS = 8  # the nearest of a group, whose mean distance counts
NEARER = 0.95  # the other group must be this share of the own group's distance away
_AT_ONCE = 4096


def suggest(
    vector_rows: VectorRows, rows: Rows, groups: NDArray[np.int32], suspects: Rows
) -> NDArray[np.int32]:
    """A group or NONE for each of the `suspects` among results, which have `rows` and `groups`."""
    group_of = np.full(int(rows.max()) + 2, NONE, np.int32)  # one more, so that NONE stays NONE
    group_of[rows] = groups
    sizes, found = np.bincount(groups), np.full(len(suspects), NONE, np.int32)
    order = np.argsort(rows[suspects])
    for start in range(0, len(order), _AT_ONCE):
        some = suspects[places := order[start : start + _AT_ONCE]]
        keys = vector_rows.lists_of(rows[some], LOOKED_AT)
        # A copy says where the photo is filed, not what it shows.
        keys = nearest.without(keys, distances_in(keys) == 0)
        theirs = group_of[np.minimum(rows_in(keys), len(group_of) - 1)]
        found[places] = _vote(theirs, distances_in(keys), groups[some], sizes)
    # A photo that is in the suggested group too is not misfiled.
    is_there = np.isin(
        rows[suspects].astype(np.int64) << 32 | found, rows.astype(np.int64) << 32 | groups
    )
    return np.where(is_there, NONE, found)


def _vote(
    theirs: NDArray[np.int32], distances: NDArray[np.float32], own: NDArray[np.int32], sizes: Rows
) -> NDArray[np.int32]:
    is_known = np.isfinite(distances)
    farthest = np.where(is_known, distances, 0).max(axis=1, keepdims=True)

    def distance_to(group: NDArray[np.int32], others: Rows) -> NDArray[np.float32]:
        """Members that are not among the neighbours are at least as far as the last of those."""
        count = np.clip(others * 2 // 3, 1, VOTERS)[:, None]
        members = is_known & (theirs == group[:, None])
        taken = members & (members.cumsum(axis=1) <= count)
        total = np.where(taken, distances, 0).sum(1, keepdims=True)
        return np.asarray((total + (count - taken.sum(1, keepdims=True)) * farthest) / count)[:, 0]

    candidates = theirs[:, : 2 * VOTERS].T
    away = np.array([distance_to(each, sizes[each]) for each in candidates])
    away[(candidates == own) | (candidates == NONE) | (sizes[candidates] < 2)] = np.inf
    best = candidates[away.argmin(axis=0), np.arange(len(own))]
    return np.where(away.min(axis=0) < NEARER * distance_to(own, sizes[own] - 1), best, NONE)

"""`--group-by similarity`: describe each image alone, then group it with its neighbours."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from cosal_dask.distances.communities import NEIGHBOURS, communities
from cosal_dask.distances.nearest import NONE, Rows, as_keys, distances_in, rows_in
from cosal_dask.io.sources.base import Group, Item
from cosal_dask.store import open_store
from cosal_dask.store.derived.catalogue import VectorRows
from cosal_dask.store.parts import digest


def group_by_similarity(
    groups: Iterable[Group],
    alone: str,
    compute_alone: Callable[[Iterator[Group], str], object],
) -> tuple[list[Group], set[str]]:
    """New groups for the images of `groups`, and those images' ids. A video stays whole.

    `compute_alone` brings the store at `alone` and its neighbours up to date with groups of one,
    so that only new and changed images are described.
    A file that it cannot read gets a group of its own.
    """
    videos, items = [], dict[str, Item]()
    for group in groups:
        if group.video:
            videos.append(group)
        else:
            items.update((item.id, item) for item in group.items)
    ids = sorted(items)
    labels: Rows = np.arange(len(ids))
    if ids:
        compute_alone((Group(id, (items[id],)) for id in ids), alone)
    if ids and len(open_store(alone)):
        labels = open_store(alone).catalogue.read(lambda vector_rows: _labels(vector_rows, ids))
    members = defaultdict(list)
    for id, label in zip(ids, labels.tolist(), strict=True):
        members[label].append(items[id])
    found = [Group(f"similar-{digest(own[0].id):016x}", tuple(own)) for own in members.values()]
    return found + videos, set(ids)


def _labels(vector_rows: VectorRows, ids: list[str]) -> Rows:
    """Images are numbered by id, so that the order in which they were stored plays no part."""
    saved, rows = vector_rows.saved, vector_rows.rows_of(ids)
    bands = (saved.read_band(band)[:, :NEIGHBOURS].copy() for band in saved.rows.bands)
    lists = np.concatenate(list(bands))[rows]
    place = np.full(saved.rows.shape[0] + 1, NONE)  # one more, so that NONE stays NONE
    place[rows] = np.arange(len(ids))
    place[NONE] = NONE
    others = place[rows_in(lists)]
    is_edge = (others != NONE) & (rows != NONE)[:, None]
    distances = np.where(is_edge, distances_in(lists), np.float32(np.inf))
    return communities(np.sort(as_keys(others, distances), axis=1))

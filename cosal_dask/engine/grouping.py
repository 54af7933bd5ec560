"""`--group-by similarity`: describe each image alone, then group it with its neighbours."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cosal_dask.collection import Group, Item
from cosal_dask.engine.distances import update_distances
from cosal_dask.engine.job import Cluster
from cosal_dask.kernels import DeviceName
from cosal_dask.retrieval.communities import NEIGHBOURS, communities
from cosal_dask.retrieval.nearest import NONE, Rows, as_keys, distances_in, rows_in
from cosal_dask.store import open_store
from cosal_dask.store.catalogue import Rowset
from cosal_dask.store.parts import digest

if TYPE_CHECKING:
    from distributed import Client


@dataclass
class Regrouping:
    groups: list[Group]
    ids: set[str]  # of all that was grouped


def group_by_similarity(
    groups: Iterable[Group],
    alone: str,
    compute_alone: Callable[[Iterator[Group], str], object],
    *,
    device: DeviceName = "auto",
    cluster: Cluster | None = None,
    client: "Client | None" = None,
    progress: bool = True,
) -> Regrouping:
    """New groups for the images of `groups`. A video stays whole.

    `compute_alone` brings the store at `alone` up to date with groups of one, so that only new
    and changed images are described. A file that it cannot read gets a group of its own.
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
        update_distances(alone, device=device, cluster=cluster, client=client, progress=progress)
        labels = open_store(alone).catalogue.read(lambda rowset: _labels(rowset, ids))
    members = defaultdict(list)
    for id, label in zip(ids, labels.tolist(), strict=True):
        members[label].append(items[id])
    found = [Group(f"similar-{digest(own[0].id):016x}", tuple(own)) for own in members.values()]
    return Regrouping(found + videos, set(ids))


def _labels(rowset: Rowset, ids: list[str]) -> Rows:
    """Images are numbered by id, so that the order in which they were stored plays no part."""
    saved, rows = rowset.saved, rowset.rows_of(ids)
    bands = (saved.read_band(band)[:, :NEIGHBOURS].copy() for band in saved.rows.bands)
    lists = np.concatenate(list(bands))[rows]
    place = np.full(saved.rows.shape[0] + 1, NONE)  # one more, so that NONE stays NONE
    place[rows] = np.arange(len(ids))
    place[NONE] = NONE
    others = place[rows_in(lists)]
    is_edge = (others != NONE) & (rows != NONE)[:, None]
    distances = np.where(is_edge, distances_in(lists), np.float32(np.inf))
    return communities(np.sort(as_keys(others, distances), axis=1))

"""Groups of similar images, from each image's nearest neighbours alone.

Every decision looks only at the graph nearby, so the time is linear in the number of images and
a new image changes few groups.
"""

from typing import Any

import numpy as np
from scipy import sparse

from cosal_dask.distances.nearest import EMPTY, Keys, Rows, distances_in, rows_in
from cosal_dask.distances.vectors import SCALE

NEIGHBOURS = 20
SCALE_RANGE = (0.1, 0.6)  # of the last neighbour's distance: near copies and outliers are bounded
SHARPNESS = 4.0
DOUBT = 0.02  # added to each image's links, so that faint ones alone make no bond
LEAST_BOND = 0.05  # errs towards splitting: a mixed group costs its maps more than a small one
LARGEST = 256  # a larger group's model is no better, and every change to it costs more
MOST_ROUNDS = 100


def communities(lists: Keys) -> Rows:
    """A label for each list's image. In each round, groups merge that are each other's best."""
    links, labels = _links(lists[:, :NEIGHBOURS]), np.arange(len(lists))
    volumes, sizes = links.sum(axis=1) + np.float32(DOUBT), np.ones(len(lists), np.float32)
    for _ in range(MOST_ROUNDS):
        partner, own = _best_partners(links, volumes, sizes), np.arange(len(sizes))
        merges = (partner[partner] == own) & (partner < own)
        if not merges.any():
            break
        renumbered = (np.cumsum(~merges) - 1)[np.where(merges, partner, own)]
        joining = sparse.csr_array((np.ones(len(own), np.float32), (own, renumbered)))
        links, labels = joining.T @ (links @ joining), renumbered[labels]
        volumes, sizes = volumes @ joining, sizes @ joining
    return labels


def _links(lists: Keys) -> Any:
    """Symmetric weights up to 1, by distance relative to both ends' two nearest neighbours."""
    listed = lists != EMPTY
    own, others = np.nonzero(listed)[0].astype(np.int32), rows_in(lists)[listed]
    distances = np.where(listed, distances_in(lists), np.float32(0))
    typical = np.sqrt(distances[:, 0] * distances[:, :2].max(axis=1))
    bounds = (share * distances.max(axis=1) for share in SCALE_RANGE)
    root = np.sqrt(typical.clip(*bounds) + SCALE)
    relative = (distances[listed] / (root[own] * root[others])).clip(1, 10)
    halves = np.exp(SHARPNESS * (1 - relative)) / 2
    one_way = sparse.csr_array((halves, (own, others)), shape=(len(lists), len(lists)))
    return one_way + one_way.T


def _best_partners(links: Any, volumes: Any, sizes: Any) -> Rows:
    """For each group, the one that it shares most of its links with; itself if none will do."""
    edges = links.tocoo()
    a, b = edges.coords
    bonds = edges.data / np.sqrt(volumes[a] * volumes[b])
    allowed = (a != b) & (bonds >= LEAST_BOND) & (sizes[a] + sizes[b] <= LARGEST)
    a, b, bonds = a[allowed], b[allowed], bonds[allowed]
    # Ties go by a ^ b, which is the same from both ends.
    best = np.zeros(len(sizes), np.int64)
    np.maximum.at(best, a, bonds.view(np.int32).astype(np.int64) << 32 | (a ^ b))
    return np.asarray(np.arange(len(sizes)) ^ rows_in(best))

"""What is wrong in a store, from its whole table, and the worst of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from cosal_dask.store import Store
from cosal_dask.store.table import NOTE

MOST_SHOWN = 250
POOR = 1 / 3  # of the quality that is usual in the store
KINDS = {"stranger": "strangers", "poor": "poor masks", "mixed": "in groups with nothing in common"}


@dataclass(frozen=True)
class Findings:
    table: Any
    kinds: Any  # for each row, one of KINDS or ""
    worst: list[int]  # the rows to show, in order
    mixed_groups: list[str]
    note: str

    def count(self, kind: str) -> int:
        return int(np.count_nonzero(self.kinds == kind))

    @property
    def flagged(self) -> int:
        return int(np.count_nonzero(self.kinds != ""))

    def row(self, number: int) -> dict[str, Any]:
        return {**self.table.slice(number, 1).to_pylist()[0], "kind": self.kinds[number]}


def examine(store: Store) -> Findings:
    table = store.table()
    presence, quality = (table[name].to_numpy() for name in ("presence", "quality"))
    sizes = np.array(list(store.group_sizes.values()), int)
    group = np.repeat(np.arange(len(sizes)), sizes)

    def group_mean(values: Any) -> Any:
        return np.bincount(group, values, len(sizes)) / sizes

    is_absent = presence < 0.5
    if not store.settings.record.empties_masks:
        # These methods' presence means something only beside the others'.
        is_absent &= presence <= group_mean(presence)[group] / 3
    is_misfiled = pc.is_valid(table["suggested_group"]).to_numpy()
    is_mixed = (group_mean(is_absent) > 0.5) & (sizes > 2)
    known = quality[quality > 0]
    is_poor = quality < POOR * (np.median(known) if len(known) else 0)
    conditions = [is_mixed[group], is_absent | is_misfiled, is_poor]
    kinds = np.select(conditions, [2, 0, 1], len(KINDS))

    badness = np.where(kinds == 1, quality, presence - is_misfiled)
    # A few images show what is wrong with a mixed group.
    rank = np.arange(len(group)) - (np.cumsum(sizes) - sizes)[group]
    queues = [np.flatnonzero((kinds == n) & ((n != 2) | (rank < 6))) for n in range(len(KINDS))]
    queues[:2] = (rows[np.argsort(badness[rows], kind="stable")] for rows in queues[:2])
    # Each kind gets its share of the page, and what another kind leaves of its own.
    turns = np.concatenate([np.arange(len(rows)) for rows in queues])
    taken = np.sort(np.argsort(turns, kind="stable")[:MOST_SHOWN])
    return Findings(
        table,
        np.array([*KINDS, ""], object)[kinds],
        np.concatenate(queues)[taken].tolist(),
        [store.groups[number] for number in np.flatnonzero(is_mixed)],
        (table.schema.metadata or {}).get(NOTE, b"").decode(),
    )

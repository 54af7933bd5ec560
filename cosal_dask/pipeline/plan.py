"""Listing the source, on a thread of its own, into a backlog of what must be computed."""

import pickle
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from cosal_dask.io.sources.base import Group, ListingError
from cosal_dask.pipeline.backlog import Backlog
from cosal_dask.pipeline.config import Job
from cosal_dask.pipeline.listing import Listed, describe
from cosal_dask.pipeline.prune import loss_refusal
from cosal_dask.pipeline.summary import Summary
from cosal_dask.store.commit.writer import StoreWriter
from cosal_dask.store.parts import Piece, fingerprint

STALL_SECONDS = 3600  # a listing that finds nothing for this long hangs, as on a dead NFS server
_EXAMPLES = 5


def each_alone(groups: Iterable[Group]) -> Iterator[Group]:
    """Every image as a group of its own, named by its id."""
    seen = set()  # a manifest may name an image in several groups
    for group in groups:
        for item in group.items:
            if item.id not in seen:
                seen.add(item.id)
                yield Group(item.id, (item,))


class Planner:
    """Starts listing at once. `resumed` fills with pieces that need only be published.

    After `groups` comes the `rest`, which is the fields of a `Listed` for each further group.
    """

    def __init__(
        self,
        job: Job,
        groups: Iterable[Group],
        rest: Iterable[Any],
        writer: StoreWriter,
        summary: Summary,
    ) -> None:
        self._job, self._shrinking = job, Backlog()
        self.backlog = Backlog()
        self.resumed: deque[Piece] = deque()
        self.pieces = 0
        self.examples: list[str] = []  # where the first few images are
        self.errors: list[ListingError] = []
        self._latest = ".", time.monotonic()  # the last group found, and when
        self._writer, self._summary = writer, summary
        self._skipped = writer.skipped_before
        self._error: BaseException | None = None
        self._stopped = False
        self._thread = threading.Thread(
            target=self._list, args=(groups, rest), name="cosal-listing", daemon=True
        )
        self._thread.start()

    def is_done(self, wait: float = 0) -> bool:
        """Whether the listing has ended. Raises what ended it, if that was a failure."""
        self._thread.join(wait)
        is_done = not self._thread.is_alive()
        if self._error:
            raise self._error
        group, found = self._latest
        if not (is_done or self._stopped) and time.monotonic() - found > STALL_SECONDS:
            self._stopped = True
            cause = f"the listing hung for {STALL_SECONDS} s"
            self.errors.append(ListingError(f"what follows {group}", cause))
        return is_done or self._stopped

    def close(self) -> None:
        self._stopped = True
        self.backlog.close()
        self._shrinking.close()

    def _list(self, groups: Iterable[Group], rest: Iterable[Any]) -> None:
        try:
            for group in groups:
                if self._stopped:
                    return
                state = fingerprint(group, self._writer.recipe.key)
                if self._has_changed(group.name, state, len(group.items)):
                    self._consider(describe(group, state))
            for fields in rest:
                if self._stopped:
                    return
                if self._has_changed(*fields[:3]):
                    self._consider(Listed._make(fields))
            self._plan_shrinking()
            self._summary.listed = True
        except BaseException as error:
            self._error = error

    def _has_changed(self, name: str, state: int, images: int) -> bool:
        self._latest, summary = (name, time.monotonic()), self._summary
        summary.groups_new += not self._writer.knows(name)
        if not self._writer.is_current(name, state):
            return True
        summary.groups_unchanged += 1
        summary.images_unchanged += images - len(self._skipped.get(name, ()))
        return False

    def _consider(self, group: Listed) -> None:
        if self._writer.turnover.note(group.name, group.hashes):
            self._shrinking.put(pickle.dumps(group), group.images, True)
        else:
            self._plan(group)

    def _plan_shrinking(self) -> None:
        """Groups that have lost images wait until it is known how many images are lost in all."""
        job, writer, summary = self._job, self._writer, self._summary
        if not self._shrinking.images:
            return
        lost = writer.turnover.lost(writer.unlisted if job.prune else ())
        refusal = loss_refusal(job, lost, writer.images_before)
        while waiting := self._shrinking.take(1):
            if refusal:
                summary.groups_shrunk += 1
            else:
                self._plan(pickle.loads(waiting[0]))
        if refusal:
            summary.undone.append(f"Every image was kept, and its group left as it was: {refusal}")

    def _plan(self, group: Listed) -> None:
        self._summary.groups_planned += 1
        for label, images, packed in group.pieces:
            if piece := self._writer.leftover(label):
                self._summary.images_resumed += piece.images
                self.resumed.append(piece)
                continue
            if len(self.examples) < _EXAMPLES:
                self.examples.append(group.example)
            self.pieces += 1
            self._summary.images_planned += images
            self.backlog.put(packed, images, len(group.pieces) > 1)

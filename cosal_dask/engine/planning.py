"""Listing the source, on a thread of its own, into a backlog of what must be computed."""

import pickle
import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Iterator

from cosal_dask.collection import Group
from cosal_dask.engine.summary import Summary
from cosal_dask.engine.work import Work, divide
from cosal_dask.store.parts import Piece, fingerprint
from cosal_dask.store.writer import StoreWriter

IMAGES_IN_MEMORY = 50_000
_BUNDLE_IMAGES = 2048


def each_alone(groups: Iterable[Group]) -> Iterator[Group]:
    """Every image as a group of its own, named by its id."""
    seen = set()  # a manifest may name an image in several groups
    for group in groups:
        for item in group.items:
            if item.id not in seen:
                seen.add(item.id)
                yield Group(item.id, (item,))


class Backlog:
    """A queue that overflows into a temporary file.

    The listing can so run to its end, which gives the time left, without filling the memory.
    """

    def __init__(self) -> None:
        self.images = 0
        self._lock = threading.Lock()
        self._head: deque[Work] = deque()
        self._tail: list[Work] = []
        self._tail_images = 0
        self._file = tempfile.SpooledTemporaryFile(1)  # noqa: SIM115 (closed by `close`)
        self._offsets: deque[int] = deque()

    def put(self, work: Work) -> None:
        with self._lock:
            self.images += work.images
            if self.images <= IMAGES_IN_MEMORY and not self._offsets and not self._tail:
                self._head.append(work)
                return
            self._tail.append(work)
            self._tail_images += work.images
            if self._tail_images >= _BUNDLE_IMAGES:
                self._offsets.append(self._file.seek(0, 2))
                pickle.dump(self._tail, self._file)
                self._tail, self._tail_images = [], 0

    def take(self, images: int) -> list[Work]:
        """Groups of about this many images in all, or one piece of a huge group."""
        taken: list[Work] = []
        count = 0
        with self._lock:
            while count < images and (work := self._peek()):
                is_piece = work.label.pieces > 1
                if taken and (is_piece or count + work.images > 1.5 * images):
                    break
                taken.append(self._head.popleft())
                count += work.images
                if is_piece:
                    break
            self.images -= count
        return taken

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def _peek(self) -> Work | None:
        if not self._head and self._offsets:
            self._file.seek(self._offsets.popleft())
            self._head += pickle.load(self._file)
        elif not self._head:
            self._head += self._tail
            self._tail, self._tail_images = [], 0
        return self._head[0] if self._head else None


class Planner:
    """Starts listing at once. `resumed` fills with pieces that need only be published."""

    def __init__(self, groups: Iterable[Group], writer: StoreWriter, summary: Summary) -> None:
        self.backlog = Backlog()
        self.resumed: deque[Piece] = deque()
        self.example: Work | None = None
        self._writer, self._summary = writer, summary
        self._error: BaseException | None = None
        self._stopped = False
        self._thread = threading.Thread(
            target=self._list, args=(groups,), name="cosal-listing", daemon=True
        )
        self._thread.start()

    def is_done(self, wait: float = 0) -> bool:
        """Whether the listing has ended. Raises what ended it, if that was a failure."""
        self._thread.join(wait)
        is_done = not self._thread.is_alive()
        if self._error:
            raise self._error
        return is_done

    def close(self) -> None:
        self._stopped = True
        self.backlog.close()

    def _list(self, groups: Iterable[Group]) -> None:
        writer, summary = self._writer, self._summary
        try:
            for group in groups:
                if self._stopped:
                    return
                state = fingerprint(group, writer.recipe.key)
                if writer.is_current(group.name, state):
                    summary.groups_unchanged += 1
                    summary.images_unchanged += len(group.items)
                else:
                    self._plan(group, state)
            summary.listed = True
        except BaseException as error:
            self._error = error

    def _plan(self, group: Group, state: int) -> None:
        self._summary.groups_planned += 1
        for work in divide(group, state):
            if piece := self._writer.leftover(work.label):
                self._summary.images_resumed += piece.images
                self.resumed.append(piece)
            else:
                self.example = self.example or work
                self._summary.images_planned += work.images
                self.backlog.put(work)

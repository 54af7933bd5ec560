"""Loading images on a worker, so that no file can hold it up for ever."""

from collections.abc import Sequence

from cosal_dask.host.threads import within
from cosal_dask.io.loading import Loaded, joined, load
from cosal_dask.io.sources.base import Item, Skipped
from cosal_dask.pipeline.worker.decoders import DecoderLostError, load_in_processes
from cosal_dask.pipeline.worker.screen import screen

_IMAGES_PER_THREAD = 64  # a thread that needs longer than one file's time-out for these has stalled


class Reader:
    def __init__(self, side: int, timeout: float, threads: int, processes: int = 0) -> None:
        """With `processes`, those read the photos, and the `threads` only videos."""
        self._processes = processes
        self._side, self._timeout, self._threads = side, timeout, threads
        self._harmful: dict[Item, Skipped] = {}

    def screen(self, items: Sequence[Item]) -> None:
        """Try these in another process first, and from now on skip those that harm it."""
        self._harmful |= screen(items, self._side, self._timeout)

    def read(self, items: Sequence[Item]) -> Loaded:
        # Each call seeks in a video anew.
        step = len(items) if items[0].frame is not None else _IMAGES_PER_THREAD
        step *= self._threads
        return joined([self._portion(items[i : i + step]) for i in range(0, len(items), step)])

    def _portion(self, items: Sequence[Item]) -> Loaded:
        try:
            return self._within(self._timeout, items, self._processes)
        except (TimeoutError, DecoderLostError):
            self.screen([item for item in items if item not in self._harmful])
            # In this process: whatever killed one decoder may have killed the others.
            return self._within(self._timeout * len(items), items, processes=0)

    def _within(self, seconds: float, items: Sequence[Item], processes: int) -> Loaded:
        harmful = [self._harmful[i] for i in items if i in self._harmful] if self._harmful else []
        safe = [item for item in items if item not in self._harmful] if harmful else items
        if processes and safe and safe[0].frame is None:
            loaded = load_in_processes(safe, self._side, processes, seconds)
        else:
            loaded = within(seconds, lambda: load(safe, self._side, self._threads))
        loaded.skipped.extend(harmful)
        return loaded


def split(loaded: Loaded, groups: Sequence[Sequence[Item]]) -> list[Loaded]:
    """Divide what was read of several groups, one after another, among them."""
    causes = {skip.id: skip for skip in loaded.skipped}
    # By identity: two groups may share an image, and only one read of it may have failed.
    was_read = set(map(id, loaded.items)) if causes else set()
    shares, start = [], 0
    for items in groups:
        skipped = [causes[item.id] for item in items if id(item) not in was_read] if causes else []
        rows = slice(start, start := start + len(items) - len(skipped))
        own = loaded.items[rows], loaded.pixels[rows], loaded.sizes[rows]
        shares.append(Loaded(*own, skipped, loaded.visible))
    return shares

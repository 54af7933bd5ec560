"""What a run has yet to compute."""

import pickle
import tempfile
import threading
from collections import deque

IMAGES_IN_MEMORY = 50_000
_BUNDLE_IMAGES = 2048

_Waiting = tuple[int, bool, bytes]  # its images, and whether it must have a task to itself


class Backlog:
    """A queue that overflows into a temporary file.

    The listing can so run to its end, which gives the time left, without filling the memory.
    """

    def __init__(self) -> None:
        self.images = 0
        self._lock = threading.Lock()
        self._head: deque[_Waiting] = deque()
        self._tail: list[_Waiting] = []
        self._tail_images = 0
        self._file = tempfile.SpooledTemporaryFile(1)  # noqa: SIM115 (closed by `close`)
        self._offsets: deque[int] = deque()

    def put(self, piece: bytes, images: int, is_alone: bool) -> None:
        with self._lock:
            self.images += images
            if self.images <= IMAGES_IN_MEMORY and not self._offsets and not self._tail:
                self._head.append((images, is_alone, piece))
                return
            self._tail.append((images, is_alone, piece))
            self._tail_images += images
            if self._tail_images >= _BUNDLE_IMAGES:
                self._offsets.append(self._file.seek(0, 2))
                pickle.dump(self._tail, self._file)
                self._tail, self._tail_images = [], 0

    def take(self, images: int) -> list[bytes]:
        """Groups of about this many images in all, or one piece of a huge group."""
        taken: list[bytes] = []
        count = 0
        with self._lock:
            while count < images and (self._head or self._refill()):
                size, is_alone, piece = self._head[0]
                if taken and (is_alone or count + size > 1.5 * images):
                    break
                self._head.popleft()
                taken.append(piece)
                count += size
                if is_alone:
                    break
            self.images -= count
        return taken

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def _refill(self) -> bool:
        if self._offsets:
            self._file.seek(self._offsets.popleft())
            self._head += pickle.load(self._file)
        else:
            self._head += self._tail
            self._tail, self._tail_images = [], 0
        return bool(self._head)

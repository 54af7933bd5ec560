"""Videos as groups of frames. PyAV is imported only once a video turns up."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from fractions import Fraction
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from cosal_dask.errors import CosalError, UndecodableError
from cosal_dask.io import urls
from cosal_dask.io.filesystem import version_after
from cosal_dask.io.images.scaling import Pixels, Size
from cosal_dask.io.sources.base import Group, Item

if TYPE_CHECKING:
    import av

    from cosal_dask.io.video.containers import Container, Keyframes

VIDEO_SUFFIXES = (
    *(".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".3gp"),
    *(".mts", ".m2ts", ".mpg", ".mpeg", ".wmv", ".flv"),
)
# Stands for the frames that could not be listed. Loading it reports the cause.
UNLISTED = -1

_DIGITS = 6
_NUMBER = re.compile(r"([0-9]{1,30})")
_FRAME_ID = re.compile(rf"(.+)/([0-9]{{{_DIGITS},12}})", re.DOTALL)
_RECENT_PIXELS = 2**25
_OPEN_VIDEOS = 2


def is_video(location: str) -> bool:
    return urls.redact(location).lower().endswith(VIDEO_SUFFIXES)


def split_frame_id(id: str) -> tuple[str, int | None]:
    """The id of the video and the frame's number, or the id itself and None."""
    return (match[1], int(match[2])) if (match := _FRAME_ID.fullmatch(id)) else (id, None)


@lru_cache(maxsize=16)
def _index(location: str, version: str) -> "Keyframes":
    from cosal_dask.io.video.containers import Container, naming_damage

    with naming_damage(), closing(Container(location)) as container:
        return container.index()


def list_frames(file: Item, step: int) -> list[Item]:
    """Every `step`-th frame of a video, in order. None of them is decoded."""
    try:
        index = _index(file.location, file.version)
    except Exception as error:  # each storage library has its own kinds
        version = file.version if isinstance(error, CosalError) else version_after(error)
        return [Item(file.id, file.location, version, UNLISTED)]
    digits = max(_DIGITS, len(str(index.count - 1)))
    return [Item(file.id, file.location, file.version, UNLISTED)] * index.cut_short + [
        Item(f"{file.id}/{number:0{digits}}", file.location, file.version, number)
        for number in range(0, index.count, step)
    ]


def video_group(file: Item, step: int) -> Group:
    return Group(file.id, tuple(list_frames(file, step)), video=True)


def time_order(ids: Sequence[str]) -> NDArray[np.intp]:
    """The positions of a video's frames in order of time, which puts `9.png` before `10.png`."""
    keys = [_NUMBER.sub(lambda digits: digits[0].zfill(30), id) for id in ids]
    return np.array(sorted(range(len(ids)), key=keys.__getitem__), np.intp)


class _Player:
    """One video, decoded forwards. It keeps the last few frames for threads that lag behind."""

    def __init__(self, location: str, version: str) -> None:
        self._location = location
        self._index = _index(location, version)
        self.pixel_aspect = Fraction(1)
        self._container: Container | None = None
        self._frames: Iterator[tuple[int, av.VideoFrame]] = iter(())
        self._recent: dict[int, av.VideoFrame] = {}
        self._known = range(0)  # those of them that are not in `_recent` are lost

    def close(self) -> None:
        self._frames, self._recent, self._known = iter(()), {}, range(0)
        if self._container:
            self._container.close()
            self._container = None

    def frame(self, number: int) -> "av.VideoFrame":
        index = self._index
        if number == UNLISTED and not index.cut_short:
            raise OSError("its frames could not be listed")
        if not 0 <= number < index.count:
            raise UndecodableError(f"the video breaks off after {index.count:,} frames")
        keyframe = index.keyframe_before(number)
        if (
            not self._known
            or number < self._known.start
            or index.starts[keyframe] > self._known.stop
        ):
            self._start(keyframe)
            # After a seek that misses, try from ever further back.
            back = 1
            while not self._advance() and keyframe:
                keyframe, back = max(keyframe - back, 0), 4 * back
                self._start(keyframe)
        while number >= self._known.stop and self._advance():
            pass
        frame = self._recent.get(number)
        if frame is None or frame.is_corrupt:
            raise UndecodableError("damaged frame")
        return frame

    def _start(self, keyframe: int) -> None:
        from cosal_dask.io.video.containers import Container

        self.close()
        self._container = Container(self._location)
        self.pixel_aspect = self._container.pixel_aspect
        self._frames = self._container.frames(self._index, keyframe)
        self._known = range(self._index.starts[keyframe], self._index.starts[keyframe])

    def _advance(self) -> bool:
        if (found := next(self._frames, None)) is None:
            return False
        number, frame = found
        self._recent[number], first = frame, self._known.start
        if len(self._recent) > min(max(_RECENT_PIXELS // (frame.width * frame.height), 4), 64):
            first = next(iter(self._recent)) + 1
            del self._recent[first - 1]
        self._known = range(first, number + 1)
        return True


class FrameReader:
    """Decodes any frame, and the frames after it without seeking again. Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._players: dict[tuple[str, str], _Player] = {}

    def close(self) -> None:
        with self._lock:
            while self._players:
                self._players.popitem()[1].close()

    def read(
        self, location: str, version: str, number: int, side: int | None
    ) -> tuple[Pixels, Size]:
        """What `decode` gives for a picture."""
        from cosal_dask.io.video.containers import naming_damage, to_pixels

        with naming_damage():
            return to_pixels(*self._frame(location, version, number), side)

    def time(self, location: str, version: str, number: int) -> float | None:
        return self._frame(location, version, number)[0].time

    def _frame(self, location: str, version: str, number: int) -> tuple["av.VideoFrame", Fraction]:
        with self._lock:
            player = self._players.pop((location, version), None) or _Player(location, version)
            self._players[location, version] = player
            if len(self._players) > _OPEN_VIDEOS:
                self._players.pop(next(iter(self._players))).close()
            try:
                return player.frame(number), player.pixel_aspect
            except UndecodableError:
                raise
            except BaseException:
                player.close()
                raise

"""A video file's frames by number, through PyAV.

Frames are numbered in the order they are shown, whatever their timestamps, so a variable frame
rate changes nothing.
"""

import heapq
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from fractions import Fraction

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter

from cosal_dask.errors import UndecodableError
from cosal_dask.io import filesystem
from cosal_dask.io.images import colours
from cosal_dask.io.images.decoding import check_size
from cosal_dask.io.images.scaling import Pixels, Size

# Playlists are left out: FFmpeg would follow them to other files and hosts.
_FORMATS = "mov,matroska,avi,mpegts,mpeg,asf,flv"
_REORDERING = 16  # the most frames shown before a keyframe that are stored after it
_MISSING_SECONDS = 1.0


@dataclass
class Keyframes:
    """Where decoding can start: each keyframe's timestamp, and how many frames precede it."""

    from_header: bool  # its timestamps are then decoding times, not presentation times
    count: int = 0
    timestamps: list[int | None] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    cut_short: bool = False

    def add(self, timestamp: int | None, is_keyframe: bool, is_hidden: bool) -> None:
        if is_keyframe:
            self.timestamps.append(timestamp)
            self.starts.append(self.count)
        self.count += bool(self.starts) and not is_hidden

    def keyframe_before(self, number: int) -> int:
        return max(bisect_right(self.starts, number - _REORDERING) - 1, 0)


@contextmanager
def naming_damage() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise UndecodableError(f"not a video, or damaged: {error.strerror}") from None


class Container:
    """An open video, good for one pass: `index` or `frames`."""

    def __init__(self, location: str) -> None:
        with ExitStack() as stack:
            file = stack.enter_context(filesystem.of(location).open(location))
            self._av = stack.enter_context(
                av.open(file, "r", container_options={"format_whitelist": _FORMATS})
            )
            streams = self._av.streams.video
            films = [s for s in streams if not s.disposition & s.disposition.attached_pic]
            if not films:
                raise UndecodableError("holds no video")
            self._stream = films[0]
            decoder = self._stream.codec_context
            if decoder is None:
                raise UndecodableError("FFmpeg has no decoder for this video")
            check_size(decoder.height, decoder.width)
            decoder.thread_count = 1
            aspect = self._stream.sample_aspect_ratio or Fraction(1)
            self.pixel_aspect = Fraction(aspect.numerator, aspect.denominator)
            self.comment = self._av.metadata.get("comment", "")
            self._closing = stack.pop_all()

    def close(self) -> None:
        self._closing.close()

    def index(self) -> Keyframes:
        """From the header where it lists every frame (MP4, AVI), or else from the packets."""
        entries = self._stream.index_entries
        index = self._read_header() if len(entries) == self._stream.frames > 0 else self._scan()
        if not index.count:
            raise UndecodableError("holds no frame")
        return index

    def _read_header(self) -> Keyframes:
        index, file_size = Keyframes(from_header=True), self._av.size
        for entry in self._stream.index_entries:
            if file_size is not None and entry.pos + entry.size > file_size:
                index.cut_short = True
                break
            index.add(entry.timestamp, entry.is_keyframe, entry.is_discard)
        return index

    def _scan(self) -> Keyframes:
        index, end = Keyframes(from_header=False), 0.0
        try:
            for packet in self._av.demux():
                if packet.pts is not None:
                    end = max(end, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
                if packet.size and packet.stream_index == self._stream.index:
                    index.add(packet.pts, packet.is_keyframe, packet.is_discard)
        except av.FFmpegError:
            index.cut_short = True
        index.cut_short |= end < (self._av.duration or 0) / av.time_base - _MISSING_SECONDS
        return index

    def _packets(self, index: Keyframes, keyframe: int) -> Iterator[tuple[int, av.Packet]]:  # type: ignore[type-arg]
        """Packets from `keyframe` on, each with that keyframe's start. None if the seek misses."""
        if keyframe and (earlier := index.timestamps[keyframe - 1]) is not None:
            # Formats without an index land a little off, so aim early and read on.
            self._av.seek(earlier, stream=self._stream)
        wanted, started = index.timestamps[keyframe], False
        for packet in self._av.demux(self._stream):
            if not started and packet.is_keyframe:
                found = packet.dts if index.from_header else packet.pts
                started = not keyframe or found == wanted
                if not started and found is not None and wanted is not None and found > wanted:
                    return
            if started:
                yield index.starts[keyframe], packet

    def frames(self, index: Keyframes, keyframe: int) -> Iterator[tuple[int, av.VideoFrame]]:
        """Frames with their numbers, from a keyframe on. A lost frame's number is left out."""
        # AVI cannot say when the reordered frames of these codecs are shown.
        is_timed = not (self._av.format.name == "avi" and self._stream.name in ("h264", "hevc"))
        waiting: list[int] = []
        done = 0
        for start, packet in self._packets(index, keyframe):
            if is_timed and packet.size and packet.pts is not None and not packet.is_discard:
                heapq.heappush(waiting, packet.pts)
            try:
                decoded = self._stream.decode(packet)
            except av.FFmpegError:
                continue
            for frame in decoded:
                if frame.pts in waiting:
                    while heapq.heappop(waiting) != frame.pts:
                        done += 1
                yield start + done, frame
                done += 1


def to_pixels(
    frame: av.VideoFrame, pixel_aspect: Fraction, side: int | None
) -> tuple[Pixels, Size]:
    """The frame as a player shows it, scaled to `side` x `side` if given, and its own size."""
    height, width = frame.height, max(round(frame.width * pixel_aspect), 1)
    check_size(height, width)
    transfer, primaries = frame.color_trc, frame.color_primaries
    is_srgb = transfer not in (colours.PQ, colours.HLG) and primaries not in colours.TO_SRGB
    layout = "rgb24" if is_srgb else "rgb48le"
    scaled = VideoReformatter().reformat(
        frame, side or width, side or height, layout, interpolation="AREA", threads=1
    )
    pixels = scaled.to_ndarray()
    if not is_srgb:
        pixels = colours.video_to_srgb(pixels, transfer, primaries)
    # `frame.side_data` would make a cycle, which keeps the frame until the next collection.
    if matrix := SideDataContainer(frame).get("DISPLAYMATRIX"):  # type: ignore[call-arg]
        # A stored (x, y) is shown at (ax + cy, bx + dy).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            pixels, height, width, a, d = pixels.swapaxes(0, 1), width, height, c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(pixels, np.uint8), (height, width)

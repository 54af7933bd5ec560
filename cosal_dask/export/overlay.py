"""A video with its masks drawn on it."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import IO

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.errors import CosalError
from cosal_dask.export.job import ExportJob
from cosal_dask.export.outcome import Exported
from cosal_dask.export.pictures import Renderer, read_ahead
from cosal_dask.io import outputs
from cosal_dask.io.images.scaling import Pixels
from cosal_dask.io.naming import Names
from cosal_dask.io.video.frames import time_order
from cosal_dask.store import Store
from cosal_dask.store.walk import StoredImage

FILE_NAME = "overlay.mp4"
FRAME_RATE = 25  # of frames that carry no time

_COLOUR = (40, 255, 110)
_TINT = 0.3
_TINTING = np.column_stack([(1 - _TINT) * np.eye(3), _TINT * np.array(_COLOUR)])
_TICK = Fraction(1, 90_000)
_ROWS_AT_ONCE = 256
_BT601 = 6  # FFmpeg converts with this matrix; players would guess another for large frames


def write_all(job: ExportJob) -> Exported:
    store, folder, outcome, source = job.store, job.folder, Exported(), job.source
    assert source
    if not (videos := sorted(store.videos.intersection(store.groups))):
        raise CosalError(
            f"{store.files.name} holds no video; for folders of frames, run with --frames"
        )
    names, renderer = Names(store.groups, folder.folds_case), Renderer(source.find, job.options)
    files = {video: names.folder_of(video) + FILE_NAME for video in videos}
    folder.claim(files.values(), "overlay")
    outcome.left_over = folder.left_over(files.values(), "overlay")
    folder.mark()

    def with_frame(result: StoredImage) -> StoredImage:
        with suppress(CosalError):
            return replace(result, frame=read_ahead(source.find(result.id)))
        return result

    def drawn(result: StoredImage) -> tuple[str, Pixels, float | None]:
        picture = renderer.picture(result)
        pixels = draw(picture.rgb(), renderer.mask(result, picture))
        return result.group, pixels, result.frame.second if result.frame else None

    frames = ((each.id, with_frame(each)) for video in videos for each in frames_of(store, video))
    found = outcome.each(drawn, frames, job.threads, job.progress)
    for video, own in itertools.groupby(found, lambda frame: frame[0]):
        with folder.writing(files[video]) as file:
            write_video(file, (frame[1:] for frame in own))
    return outcome


def frames_of(store: Store, group: str) -> Iterator[StoredImage]:
    """A video group's results in order of time."""
    ids = store.read(group, ["ids"])["ids"].tolist()
    order = time_order(ids)
    for start in range(0, len(ids), _ROWS_AT_ONCE):
        rows = order[start : start + _ROWS_AT_ONCE]
        stored = store.read(group, ["masks", "thumbnails", "sizes"], rows)
        for at, size in enumerate(stored.pop("sizes").tolist()):
            arrays = {name: values[at] for name, values in stored.items()}
            yield StoredImage(group, ids[rows[at]], "", tuple(size), arrays)


def draw(image: Pixels, mask: NDArray[np.bool_]) -> Pixels:
    """Tint and outline the object."""
    inside, drawn = mask.view(np.uint8), image.copy()
    left, top, width, height = cv2.boundingRect(inside)
    if width:
        box = np.s_[top : top + height, left : left + width]
        cv2.copyTo(cv2.transform(image[box], _TINTING), inside[box], drawn[box])
        outlines = cv2.findContours(inside, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        cv2.drawContours(drawn, outlines, -1, _COLOUR, max(len(image) // 360, 1))
    return drawn


def write_video(file: IO[bytes], frames: Iterable[tuple[Pixels, float | None]]) -> None:
    """H.264, from RGB frames and the second of each."""
    import av

    frames = iter(frames)
    first = next(frames)
    with av.open(file, "w", format="mp4") as container:
        container.metadata["comment"] = outputs.VIDEO_SIGNATURE
        stream = container.add_stream("libx264", FRAME_RATE, {"preset": "veryfast", "crf": "20"})
        encoder, (height, width) = stream.codec_context, first[0].shape[:2]
        # The form of H.264 that every player reads has even sides.
        encoder.height, encoder.width = height + height % 2, width + width % 2
        stream.time_base = encoder.time_base = _TICK
        encoder.colorspace = _BT601
        last = -1 / FRAME_RATE
        for pixels, second in itertools.chain([first], frames):
            if pixels.shape[:2] != (height, width):
                pixels = np.asarray(cv2.resize(pixels, (width, height)), np.uint8)
            even = cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
            frame = av.VideoFrame.from_numpy_buffer(np.asarray(even, np.uint8), "rgb24")
            shown = -1 if second is None else second - (first[1] or 0)
            last = shown if shown > last + 2 * _TICK else last + 1 / FRAME_RATE
            frame.pts, frame.time_base = round(last / _TICK), _TICK
            container.mux(stream.encode(frame))
        container.mux(stream.encode())

"""One video as a whole source."""

from collections.abc import Iterator
from pathlib import PurePath

from cosal_dask.io.filesystem import version_of
from cosal_dask.io.sources.base import Found, Item, Share, Source
from cosal_dask.io.video.frames import split_frame_id, video_group


class VideoSource(Source):
    def __init__(self, location: str, frame_step: int) -> None:
        super().__init__(location)
        self._location, self._frame_step = location, frame_step

    def find(self, id: str) -> Item:
        return Item(id, self._location, "", split_frame_id(id)[1])

    def _shares(self) -> Iterator[Share]:
        file = Item(PurePath(self.name).name, self._location, version_of(self._location))
        yield Found([video_group(file, self._frame_step)])

"""A store's results as files that other tools read."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import TYPE_CHECKING, Literal, TypeVar, get_args

from cosal_dask.collection import Source
from cosal_dask.collection.decoding import Pixels
from cosal_dask.errors import CosalError
from cosal_dask.export import coco, overlay
from cosal_dask.export.folder import Exported, OutputFolder, check_choice
from cosal_dask.export.pictures import Artist, Kind, read_ahead
from cosal_dask.naming import Names
from cosal_dask.results import Result, StoreLike, as_store, source_of, walk

if TYPE_CHECKING:
    from cosal_dask.store import Store

T = TypeVar("T")
What = Literal["maps", "masks", "cutouts", "coco", "overlay"]


def export(
    store: StoreLike,
    folder: str | os.PathLike[str],
    what: What = "maps",
    *,
    source: str | os.PathLike[str] | None = None,
    snap: bool = True,
    crop: bool = False,
    threads: int | None = None,
    progress: Callable[[], object] = lambda: None,
) -> Exported:
    """Write `folder/<group>/<stem>.png`, `folder/coco.json` or `folder/<video>/overlay.mp4`.

    All but maps, and masks without `snap`, read the images again: from `source` if they have moved.
    """
    check_choice(what, get_args(What), crop)
    output, opened = OutputFolder(folder), as_store(store)
    needs_pixels = what in ("cutouts", "overlay") or (snap and what != "maps")
    images = source_of(opened, source) if needs_pixels else None
    artist = Artist(images.find if images else None, snap, crop)
    job = _Export(opened, output, images, artist, threads, progress)
    if what == "coco":
        job.write_coco()
    elif what == "overlay":
        job.write_overlays()
    else:
        job.write_pictures(what)
    return job.outcome


@dataclass
class _Export:
    store: "Store"
    folder: OutputFolder
    source: Source | None
    artist: Artist
    threads: int | None
    progress: Callable[[], object]
    outcome: Exported = field(default_factory=Exported)

    def write_pictures(self, what: Kind) -> None:
        fold_case = self.folder.folds_case()
        names = (f"{result.name}.png" for result in walk(self.store, [], fold_case))
        self.outcome.left_over = self.folder.claim_all(names, what)
        results = walk(self.store, ["maps"] if what == "maps" else self._arrays, fold_case)
        found = self._each(lambda result: self.artist.write(what, result, self.folder), results)
        self.outcome.empty = sum(not has_object for has_object in found)

    def write_coco(self) -> None:
        self.folder.claim([coco.FILE_NAME], "coco", coco.kinds_of)

        def describe(result: Result) -> tuple[Result, str, coco.Json | None]:
            file_name = self.source.path_of(result.id) if self.source else result.id
            return result, file_name, coco.describe_mask(self.artist.mask(result))

        described = self._each(describe, walk(self.store, [*self._arrays, "presence"]))
        coco.write_coco(self.folder.place(coco.FILE_NAME), self.store.groups, described)

    def write_overlays(self) -> None:
        if not (videos := sorted(self.store.videos.intersection(self.store.groups))):
            raise CosalError(
                f"{self.store.files.name} holds no video; for folders of frames, run with --frames"
            )
        names = Names(self.store.groups, self.folder.folds_case())
        files = {video: names.folder_of(video) + overlay.FILE_NAME for video in videos}
        self.outcome.left_over = self.folder.claim_all(files.values(), "overlay")

        def draw(result: Result) -> tuple[str, Pixels, float | None]:
            picture = self.artist.picture(result)
            drawn = overlay.draw(picture.rgb(), self.artist.mask(result, picture))
            return result.group, drawn, result.frame.second if result.frame else None

        frames = (frame for video in videos for frame in overlay.frames_of(self.store, video))
        for video, drawn in groupby(self._each(draw, frames), lambda frame: frame[0]):
            overlay.write_video(self.folder.place(files[video]), (frame[1:] for frame in drawn))

    @property
    def _arrays(self) -> list[str]:
        return ["masks", "thumbnails"] if self.source else ["masks"]

    def _each(self, work: Callable[[Result], T], results: Iterable[Result]) -> Iterator[T]:
        videos, advice = self.store.videos, "; say where they are with --source"
        tasks = ((r.id, self._with_frame(r) if r.group in videos else r) for r in results)
        return self.outcome.each(work, tasks, self.threads, self.progress, advice)

    def _with_frame(self, result: Result) -> Result:
        with suppress(CosalError):
            if self.source:
                return replace(result, frame=read_ahead(self.source.find(result.id)))
        return result

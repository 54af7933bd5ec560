"""The formats that a store can be exported in. Each is one record here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Literal

from cosal_dask.errors import CosalError
from cosal_dask.export import coco, overlay
from cosal_dask.export.job import ExportJob
from cosal_dask.export.pictures import Kind
from cosal_dask.io.images.scaling import Pixels
from cosal_dask.io.naming import Names
from cosal_dask.io.outputs import COCO_FILE
from cosal_dask.store.walk import StoredImage, walk


@dataclass(frozen=True)
class Format:
    write: Callable[[ExportJob], None]
    label: str  # what the command says it wrote
    reads_images: Literal["never", "to snap", "always"]
    of_videos: bool = False  # whether it leaves photos out


def write_pictures(what: Kind, job: ExportJob) -> None:
    fold_case = job.folder.folds_case()
    names = (f"{result.name}.png" for result in walk(job.store, [], fold_case))
    job.outcome.left_over = job.folder.claim_all(names, what)
    results = walk(job.store, ["maps"] if what == "maps" else job.mask_arrays, fold_case)
    found = job.each(lambda result: job.renderer.write(what, result, job.folder), results)
    job.outcome.empty = sum(not has_object for has_object in found)


def write_coco(job: ExportJob) -> None:
    job.folder.claim([COCO_FILE], "coco", coco.kinds_of)

    def describe(result: StoredImage) -> tuple[StoredImage, str, coco.Json | None]:
        file_name = job.source.path_of(result.id) if job.source else result.id
        return result, file_name, coco.describe_mask(job.renderer.mask(result))

    described = job.each(describe, walk(job.store, [*job.mask_arrays, "presence"]))
    coco.write_coco(job.folder.place(COCO_FILE), job.store.groups, described)


def write_overlays(job: ExportJob) -> None:
    if not (videos := sorted(job.store.videos.intersection(job.store.groups))):
        raise CosalError(
            f"{job.store.files.name} holds no video; for folders of frames, run with --frames"
        )
    names = Names(job.store.groups, job.folder.folds_case())
    files = {video: names.folder_of(video) + overlay.FILE_NAME for video in videos}
    job.outcome.left_over = job.folder.claim_all(files.values(), "overlay")

    def draw(result: StoredImage) -> tuple[str, Pixels, float | None]:
        picture = job.renderer.picture(result)
        drawn = overlay.draw(picture.rgb(), job.renderer.mask(result, picture))
        return result.group, drawn, result.frame.second if result.frame else None

    frames = (frame for video in videos for frame in overlay.frames_of(job.store, video))
    for video, drawn in groupby(job.each(draw, frames), lambda frame: frame[0]):
        overlay.write_video(job.folder.place(files[video]), (frame[1:] for frame in drawn))


FORMATS = {
    "maps": Format(partial(write_pictures, "maps"), "maps", "never"),
    "masks": Format(partial(write_pictures, "masks"), "masks", "to snap"),
    "cutouts": Format(partial(write_pictures, "cutouts"), "cutouts", "always"),
    "coco": Format(write_coco, "COCO annotations", "to snap"),
    "overlay": Format(write_overlays, "overlay", "always", of_videos=True),
}

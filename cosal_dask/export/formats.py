"""The formats that a store can be exported in. Each is one record here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from cosal_dask.export import coco, yolo
from cosal_dask.export.folder import OutputFolder
from cosal_dask.export.pictures import Renderer
from cosal_dask.io.sources.base import Source
from cosal_dask.store import Store
from cosal_dask.store.walk import StoredImage

Noted = tuple[str, str, str, Any]  # an image's group, id and name, and what was noted of it


@dataclass(frozen=True)
class Format:
    label: str  # what the command says it wrote
    reads_images: Literal["never", "to snap", "always"]
    # Runs on a worker. It gives whether the image shows an object, and a note for `finish`.
    write: Callable[[Renderer, StoredImage, OutputFolder], tuple[bool, Any]] | None = None
    file: str = ""  # that it writes for each image, with {} for the image's name
    rename: Callable[[Store, bool], Callable[[str, str], str]] = lambda *_: lambda id, name: name
    claim: Callable[[OutputFolder, Store], None] = lambda *_: None  # any other files
    finish: Callable[[OutputFolder, Store, Source | None, Iterable[Noted]], None] | None = None


def _picture(renderer: Renderer, result: StoredImage, folder: OutputFolder) -> tuple[bool, None]:
    return renderer.write(result, folder), None


FORMATS = {
    "maps": Format("maps", "never", _picture, "{}.png"),
    "masks": Format("masks", "to snap", _picture, "{}.png"),
    "cutouts": Format("cutouts", "always", _picture, "{}.png"),
    "coco": Format("COCO annotations", "to snap", coco.note, claim=coco.claim, finish=coco.finish),
    "yolo": Format(
        "YOLO labels", "always", yolo.write, yolo.IMAGE, yolo.rename, yolo.claim, yolo.finish
    ),
    "overlay": Format("overlay", "always"),  # a file for each video, which overlay.py writes
}

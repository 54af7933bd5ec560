"""A data set for YOLO's segmentation models: upright images, their polygons and `data.yaml`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import cv2
import numpy as np

from cosal_dask.errors import CosalError
from cosal_dask.export.folder import OutputFolder
from cosal_dask.export.outlines import joined, objects_of, polygons_of
from cosal_dask.export.pictures import Renderer
from cosal_dask.io import filesystem, outputs
from cosal_dask.io.naming import flat_names
from cosal_dask.store import Store
from cosal_dask.store.walk import StoredImage

IMAGE, LABELS, DESCRIPTION = "images/{}.jpg", "labels/{}.txt", outputs.YOLO_FILE
QUALITY = 95
_OPENING = b"# Common objects found by cosal-dask\n"


def rename(store: Store, fold_case: bool) -> Callable[[str, str], str]:
    """Readers want all images in one folder, and each only once."""
    names = flat_names(store.ids, fold_case)
    return lambda id, name: names[id]


def claim(folder: OutputFolder, store: Store) -> None:
    """A label cannot be signed, so they are ours if the description is."""
    import yaml

    def kinds_of(location: str) -> tuple[str, ...]:
        return ("yolo",) * (filesystem.of(location).read(location, 0, len(_OPENING)) == _OPENING)

    folder.claim([DESCRIPTION], "yolo", kinds_of)
    for name in () if folder.holds(DESCRIPTION) else folder.held_under("labels/"):
        raise CosalError(
            f"{folder.files.name}/{name} exists and cosal did not write it; choose another folder"
        )
    record = {"train": "images", "val": "images", "nc": len(store.groups), "names": store.groups}
    text = yaml.safe_dump(record, sort_keys=False, allow_unicode=True)
    folder.write({DESCRIPTION: _OPENING + text.encode()})


def write(renderer: Renderer, result: StoredImage, folder: OutputFolder) -> tuple[bool, Any]:
    picture = renderer.picture(result)
    mask, lines = renderer.mask(result, picture), []
    pixels = cv2.cvtColor(picture.rgb(), cv2.COLOR_RGB2BGR)
    jpeg = cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, QUALITY))[1].tobytes()
    folder.write({IMAGE.format(result.name): outputs.sign_jpeg(jpeg)})
    side = len(result.arrays["masks"])
    for own in objects_of(mask, side) if renderer.options.instances else [mask]:
        if polygons := polygons_of(own):
            corners = reduce(joined, polygons) / np.array(mask.shape[::-1])
            lines.append(" ".join(f"{value:.6f}" for value in corners.ravel()))
    return bool(lines), lines


def finish(folder: OutputFolder, store: Store, source: object, noted: Iterable[Any]) -> None:
    """Here, since an image's groups may be in several tasks, and a new group renumbers others."""
    classes = {group: number for number, group in enumerate(store.groups)}
    left, lines = (
        Counter(id for block in store.blocks() for id in block.read(["ids"])["ids"]),
        defaultdict[str, list[str]](list),
    )
    ready: dict[str, bytes] = {}

    def add(name: str) -> None:
        ready[LABELS.format(name)] = "".join(sorted(lines.pop(name))).encode()

    def flush() -> None:
        def differs(name: str) -> bool:
            return not folder.holds(name) or folder.files.read(name) != ready[name]

        changed = zip(ready, folder.files.each(differs, ready), strict=True)
        folder.write({name: ready[name] for name, is_changed in changed if is_changed})
        ready.clear()

    for group, id, name, polygons in noted:
        lines[name] += [f"{classes[group]} {polygon}\n" for polygon in polygons]
        left[id] -= 1
        if not left[id]:
            add(name)
        if len(ready) >= 1024:
            flush()
    for name in list(lines):
        add(name)
    flush()

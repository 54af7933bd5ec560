"""Masks as a COCO annotation file: a category for each group, and a mask for each object."""

import json
from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.analysis.facts import FACTS, NAMES
from cosal_dask.export.folder import OutputFolder
from cosal_dask.export.outlines import objects_of, polygons_of
from cosal_dask.export.pictures import Renderer
from cosal_dask.io import filesystem
from cosal_dask.io.outputs import COCO_FILE
from cosal_dask.io.sources.base import Source
from cosal_dask.store import Store
from cosal_dask.store.walk import StoredImage

_OPENING = b'{"info": {"description": "Common objects found by cosal-dask"}, "licenses": []'

Json = dict[str, Any]


def claim(folder: OutputFolder, store: Store) -> None:
    def kinds_of(location: str) -> tuple[str, ...]:
        return ("coco",) * (filesystem.of(location).read(location, 0, len(_OPENING)) == _OPENING)

    folder.claim([COCO_FILE], "coco", kinds_of)


def note(renderer: Renderer, result: StoredImage, folder: OutputFolder) -> tuple[bool, Any]:
    """The image's size, and its annotations but for their numbers."""
    mask, options, annotations = renderer.mask(result), renderer.options, []
    facts = result.arrays.get(FACTS)  # which a store of the first release lacks
    score = round(
        float(result.arrays["presence"] if facts is None else facts[NAMES.index("quality")]), 4
    )
    for own in objects_of(mask, len(result.arrays["masks"])) if options.instances else [mask]:
        if (described := describe_mask(own)) and options.polygons:
            # A corner is the middle of a pixel.
            described["segmentation"] = [(ring + 0.5).ravel().tolist() for ring in polygons_of(own)]
        if described and described["segmentation"]:
            annotations.append({"score": score, **described})
    return bool(annotations), [result.size, annotations]


def describe_mask(mask: NDArray[np.bool_]) -> Json | None:
    """The part of an annotation that depends on pixels; None for an empty mask."""
    plane = mask.view(np.uint8)
    by_column = cv2.transpose(plane).ravel()
    changes = np.flatnonzero(by_column[1:] != by_column[:-1]) + 1
    runs = np.diff(np.concatenate([[0] * (1 + int(by_column[0])), changes, [mask.size]]))
    if len(runs) == 1:
        return None
    return {
        "segmentation": {"size": list(mask.shape), "counts": _pack(runs)},
        "area": int(runs[1::2].sum()),
        "bbox": list(cv2.boundingRect(plane)),
        "iscrowd": 0,
    }


def _pack(runs: NDArray[np.int64]) -> str:
    """COCO's text form: signed differences, five bits a character, the sixth meaning "more"."""
    values = runs.copy()
    values[3:] -= runs[1:-2]
    rests = values[:, None] >> np.arange(0, 35, 5)
    more = (rests < -16) | (rests > 15)
    used = np.column_stack([np.ones(len(values), bool), more[:, :-1]])
    return bytes(((rests & 31) + 32 * more + 48)[used].astype(np.uint8)).decode()


def finish(folder: OutputFolder, store: Store, source: Source | None, noted: Iterable[Any]) -> None:
    categories = {group: number for number, group in enumerate(store.groups, 1)}
    numbers: dict[str, int] = {}
    images: list[bytes] = []
    with folder.writing(COCO_FILE) as file:
        named = [{"id": number, "name": group} for group, number in categories.items()]
        file.write(_OPENING + b',\n"categories": ' + _dump(named) + b',\n"annotations": [')
        written = 0
        for group, id, _, ((height, width), annotations) in noted:
            if id not in numbers:
                numbers[id], file_name = len(numbers) + 1, source.path_of(id) if source else id
                image = {"file_name": file_name, "height": height, "width": width}
                images.append(_dump({"id": numbers[id], **image, "cosal_id": id}))
            for annotation in annotations:
                written += 1
                own = {"id": written, "image_id": numbers[id], "category_id": categories[group]}
                file.write((b",\n" if written > 1 else b"\n") + _dump(own | annotation))
        file.write(b'],\n"images": [\n' + b",\n".join(images) + b"]}\n")


def _dump(value: Any) -> bytes:
    return json.dumps(value).encode()

"""Masks as a COCO annotation file: a category for each group, a run-length mask for each object."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.io.outputs import replacing
from cosal_dask.store.walk import StoredImage

_OPENING = b'{"info": {"description": "Common objects found by cosal-dask"}, "licenses": []'

Json = dict[str, Any]


def kinds_of(path: str) -> tuple[str, ...]:
    with Path(path).open("rb") as file:
        return ("coco",) if file.read(len(_OPENING)) == _OPENING else ()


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


def write_coco(
    path: Path, groups: Sequence[str], masks: Iterable[tuple[StoredImage, str, Json | None]]
) -> None:
    """`masks` holds each result with its image's file name and what `describe_mask` gave."""
    categories = {group: number for number, group in enumerate(groups, 1)}
    numbers: dict[str, int] = {}
    images: list[bytes] = []
    with replacing(path) as file:
        named = [{"id": number, "name": group} for group, number in categories.items()]
        file.write(_OPENING + b',\n"categories": ' + _dump(named) + b',\n"annotations": [')
        written = 0
        for result, file_name, described in masks:
            if result.id not in numbers:
                numbers[result.id] = len(numbers) + 1
                height, width = result.size
                image = {"file_name": file_name, "height": height, "width": width}
                images.append(_dump({"id": numbers[result.id], **image, "cosal_id": result.id}))
            if described:
                written += 1
                annotation = {
                    "id": written,
                    "image_id": numbers[result.id],
                    "category_id": categories[result.group],
                    "score": round(float(result.arrays["presence"]), 4),
                }
                file.write((b",\n" if written > 1 else b"\n") + _dump(annotation | described))
        file.write(b'],\n"images": [\n' + b",\n".join(images) + b"]}\n")


def _dump(value: Any) -> bytes:
    return json.dumps(value).encode()

"""The whole product on a small generated collection."""

import sys
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from cosal_dask.demo.scenes import write_collection
from cosal_dask.errors import CosalError, ModelUnavailableError
from cosal_dask.export import export, snap_mask
from cosal_dask.io import previews as preview
from cosal_dask.io.images.scaling import Pixels, scale_map
from cosal_dask.io.loading import read_image
from cosal_dask.io.sources.choice import open_source
from cosal_dask.pipeline.run import run
from cosal_dask.report.page import Report, write_report
from cosal_dask.store import Store, open_store

_MARKER = ".cosal-demo"
_TILE = (120, 160)
_SHOWN_PER_GROUP = 3


@dataclass(frozen=True)
class Demo:
    """What the demo left, by what it is."""

    paths: dict[str, Path]
    report: Report


def run_demo(folder: Path) -> Demo:
    if folder.exists() and any(folder.iterdir()) and not (folder / _MARKER).exists():
        raise CosalError(f"{folder} holds other files; give the demo a new or empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    paths = {
        "photos": folder / "photos",
        "true masks": folder / "masks",
        "store": folder / "results.zarr",
        "cutouts": folder / "cutouts",
        "picture": folder / "results.jpg",
        "report": folder / "report.html",
    }
    write_collection(paths["photos"], paths["true masks"])
    try:
        run(paths["photos"], paths["store"], "semantic", overwrite=True)
    except ModelUnavailableError as error:
        print(f"{error}\nThe demo goes on with --method fused.", file=sys.stderr)
        run(paths["photos"], paths["store"], "fused", overwrite=True)
    store = open_store(paths["store"])
    export(store, paths["cutouts"], "cutouts")
    jpeg = cv2.imencode(".jpg", _picture(store)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
    paths["picture"].write_bytes(jpeg.tobytes())
    return Demo(paths, write_report(store, paths["report"], masks=paths["true masks"]))


def _picture(store: Store) -> Pixels:
    """The first photos of each group, above their maps and cutouts."""
    source, blocks = open_source(store.source), []
    for group in store.groups:
        stored = store.read(group, ["ids", "maps", "masks"], slice(_SHOWN_PER_GROUP))
        columns = []
        for id, saliency, mask in zip(stored["ids"], stored["maps"], stored["masks"], strict=True):
            photo = read_image(source.find(id))
            heat = preview.coloured(scale_map(saliency, _TILE))
            panels = (photo, heat, preview.cut_out(photo, snap_mask(mask, photo)))
            columns.append(
                np.vstack([_framed(preview.fit(panel, _TILE), 1, 1) for panel in panels])
            )
        blocks.append(_framed(np.hstack(columns), 0, 6))
    return np.hstack(blocks)


def _framed(pixels: Pixels, above: int, beside: int) -> Pixels:
    return np.pad(pixels, [(above, above), (beside, beside), (0, 0)], constant_values=255)

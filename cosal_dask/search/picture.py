"""One picture of a query and its hits."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cosal_dask.distances.descriptors import THUMBNAILS
from cosal_dask.distances.shared import thumbnail_pixels
from cosal_dask.errors import UsageError
from cosal_dask.io import previews as preview
from cosal_dask.io.images.scaling import Pixels, scale_mask
from cosal_dask.io.loading import to_working_size
from cosal_dask.io.outputs import kinds_of, mark_folder, write_png
from cosal_dask.search.describe import Box, boxed, is_id
from cosal_dask.search.query import Hit
from cosal_dask.store import Store

MOST_DRAWN = 199
COLUMNS = 6
_KIND = "search hits"
_CELL_WIDTH, _CELL_HEIGHT, _CAPTION, _GAP = 160, 120, 32, 10


def check_picture_path(path: Path) -> None:
    if path.suffix != ".png":
        raise UsageError(f"the picture's name must end in .png, and is {path}")
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: no such folder")
    if path.exists() and path.stat().st_size and _KIND not in kinds_of(str(path)):
        raise UsageError(f"{path} exists, and is not a picture of hits that cosal made")


def query_pictures(store: Store, images: Sequence[Any], box: Box | None) -> list[Any]:
    """What to draw for each example of a query: a stored one's thumbnail stands for it."""
    pictures = []
    for image in images:
        if is_id(store, image) and box is None:
            stored = store.read_images([image], [THUMBNAILS, "sizes"])
            image = _panel(thumbnail_pixels(stored[THUMBNAILS])[0], stored["sizes"][0])
        pictures.append(image if box is None else boxed(store, image, box))
    return pictures


def draw_hits(
    images: Sequence[Any], hits: Sequence[Hit], path: str | os.PathLike[str], source: str = ""
) -> None:
    """Write a PNG of the query, then of each hit above what it has in common with the query.

    If that lies in the folder `source`, the folder is marked so that no run takes it for a photo.
    """
    check_picture_path(path := Path(path))
    shown = images[:COLUMNS]
    cells = [("query", "", [_panel(*to_working_size(each, 2 * _CELL_WIDTH))]) for each in shown]
    for rank, hit in enumerate(hits[:MOST_DRAWN], 1):
        photo = _panel(hit.thumbnail, hit.size)
        inside = scale_mask(hit.mask.astype(np.uint8), (photo.shape[0], photo.shape[1]))
        cells.append(
            (f"{rank}: {hit.distance:.3f}", hit.id, [photo, preview.cut_out(photo, inside)])
        )

    width, height = _CELL_WIDTH + _GAP, _CAPTION + 2 * _CELL_HEIGHT + 2 * _GAP
    extent = min(len(cells), COLUMNS) * width + _GAP, -(-len(cells) // COLUMNS) * height + _GAP
    sheet = Image.new("RGB", extent, "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    for number, (title, id, panels) in enumerate(cells):
        x, y = _GAP + number % COLUMNS * width, _GAP + number // COLUMNS * height
        name = id[-60:]
        while font.getlength(name) > _CELL_WIDTH:
            name = "..." + name[4:]
        pen.text((x, y), f"{title}\n{name}", "black", font, spacing=2)
        for level, panel in enumerate(panels):
            sheet.paste(Image.fromarray(panel), (x, y + _CAPTION + level * (len(panel) + 2)))
    if source and path.resolve().is_relative_to(Path(source).resolve()):
        mark_folder(path.parent)
    write_png(path, np.ascontiguousarray(np.asarray(sheet)[..., ::-1]), _KIND)


def _panel(square: Pixels, size: Sequence[int]) -> Pixels:
    """Back in the image's own proportions, as large as fits a cell."""
    height, width = preview.panel_size(size, _CELL_HEIGHT)
    scale = min(_CELL_WIDTH / width, 1)
    extent = round(width * scale), round(height * scale)
    return np.array(Image.fromarray(square).resize(extent, Image.Resampling.LANCZOS))

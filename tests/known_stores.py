"""Photos of a red star, and stores whose right answers are known, written without a cluster."""

import cv2
import numpy as np
from PIL import Image

from cosal_dask.io.loading import load
from cosal_dask.io.sources.choice import open_source
from cosal_dask.kernels import load_backend
from cosal_dask.settings import Settings
from cosal_dask.store import open_store
from cosal_dask.store.commit.log import Recipe
from cosal_dask.store.commit.writer import StoreWriter
from cosal_dask.store.files import Files
from cosal_dask.store.parts import Label, PartWriter


def star(size=(150, 200), turn=0.0):
    y, x = np.mgrid[-1 : 1 : size[0] * 1j, -1 : 1 : size[1] * 1j]
    return np.hypot(x, y) < 0.5 + 0.2 * np.sin(5 * np.arctan2(y, x) + turn)


def photo(mask, background=(20, 120, 60)):
    return np.where(mask[..., None], (230, 30, 30), background).astype(np.uint8)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, "PNG", compress_level=1)


def known_store(source, location, piece_size=10**6):
    """Maps are the red channel, masks are what is red, distances are between mean colours."""
    files, opened = Files(location), open_source(source)
    recipe = Recipe.of(Settings(method="fused"), "folder", "test")
    writer = StoreWriter(files, recipe, opened.name)
    parts = [PartWriter(files, recipe.key)]
    for group in opened.groups():
        starts = range(0, len(group.items), piece_size)
        for number, start in enumerate(starts):
            if len(starts) > 1:
                parts.append(PartWriter(files, recipe.key))
            loaded = load(group.items[start : start + piece_size], 128)
            masks = (loaded.pixels[..., 0] > 125).astype(np.uint8)
            presence = masks.any(axis=(1, 2)).astype(np.float32)
            arrays = {"maps": loaded.pixels[..., 0].copy(), "masks": masks, "presence": presence}
            arrays["thumbnails"] = load_backend("cpu").thumbnails(loaded.pixels, 2)
            parts[-1].append([item.id for item in loaded.items], arrays | {"sizes": loaded.sizes})
            means = np.array([cv2.mean(pixels) for pixels in loaded.pixels]) / 255
            distances = np.abs(means[:, None] - means).sum(axis=2) if len(starts) == 1 else None
            label = Label(group.name, 1, group.video, number, len(starts))
            parts[-1].end_piece(label, distances, loaded.skipped)
    writer.publish([piece for part in parts if part.rows for piece in part.write()])
    writer.claim.release("done")
    return open_store(location)

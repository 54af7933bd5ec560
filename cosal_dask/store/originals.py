"""Reading a store's images again, so that no mask is ever put on another picture.

A file's time changes when it is copied, so its version is judged by its pixels: they must still
give the thumbnail that the run stored.
"""

import cv2
import numpy as np

from cosal_dask.errors import CosalError
from cosal_dask.io.images.picture import Picture
from cosal_dask.io.images.scaling import Pixels, Size
from cosal_dask.io.loading import as_picture, load
from cosal_dask.io.sources.base import IN_MEMORY, Item, Skipped, Source
from cosal_dask.store import open_store
from cosal_dask.store.parts import Arrays
from cosal_dask.store.zarr.metadata import DamagedError

ARRAYS = ("ids", "sizes", "thumbnails")  # what `read_unchanged` needs

_EXAMINED = 24  # images, to tell a source that has moved from another one
_TOLERANCE = 12  # grey levels, in any one pixel of a thumbnail


def check_unchanged(picture: Picture, item: Item, size: Size, thumbnail: Pixels, side: int) -> None:
    """`picture` was read from `item`, at any scale. The rest is the store's."""
    if picture.size != size:
        raise CosalError("the image has changed size since the run; run again first")
    # Fine patterns depend on the scale of decoding, so a doubt is settled at the run's own.
    if not (_gives(picture, thumbnail, side) or _gives(as_picture(item, side), thumbnail, side)):
        raise CosalError("the image has changed since the run; run again first")


def read_unchanged(
    source: Source, stored: Arrays, side: int
) -> tuple[dict[str, Pixels], list[Skipped]]:
    """The images of some stored rows by id, at the store's working size, and those left out."""
    rows = {id: row for row, id in enumerate(stored["ids"].tolist())}
    items, lost, images = [], [], {}
    for id in rows:
        try:
            items.append(source.find(id))
        except CosalError as error:
            lost.append(Skipped(id, str(error), False))
    loaded = load(items, side)
    for item, pixels, size in zip(loaded.items, loaded.pixels, loaded.sizes.tolist(), strict=True):
        own_size, thumbnail = (stored[name][rows[item.id]] for name in ARRAYS[1:])
        try:
            check_unchanged(Picture(pixels, tuple(size)), item, tuple(own_size), thumbnail, side)
            images[item.id] = pixels
        except CosalError as error:
            lost.append(Skipped(item.id, str(error), False))
    return images, lost + loaded.skipped


def is_same_collection(location: str, source: Source) -> bool:
    """Whether a store's images are those of `source`, which may have moved and changed a little."""
    try:
        if (store := open_store(location)).source == source.name != IN_MEMORY:
            return True
        groups = store.groups[:: -(-len(store.groups) // _EXAMINED)]
        kept = tried = 0
        for group in groups:
            step = -(-store.group_sizes[group] * len(groups) // _EXAMINED)
            stored = store.read(group, ARRAYS, slice(None, None, step))
            kept += len(read_unchanged(source, stored, store.settings.side)[0])
            tried += len(stored["ids"])
    except DamagedError:  # then there is no telling, and a run must be able to repair it
        return True
    return 2 * kept > tried


def _gives(picture: Picture, thumbnail: Pixels, side: int) -> bool:
    # Stores from version 0.1 show no profile, and white behind every transparent image.
    return (
        _difference(picture.flat(side, backdrops=[255]), thumbnail) <= _TOLERANCE
        or _difference(picture.rgb(side), thumbnail) <= _TOLERANCE
    )


def _difference(pixels: Pixels, thumbnail: Pixels) -> float:
    """The largest, in I420. The kernel that made the thumbnail would take a second to load."""
    side = thumbnail.shape[1]
    small = cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)
    planes = cv2.cvtColor(small, cv2.COLOR_RGB2YUV_I420)
    # OpenCV takes the colour of each 2 x 2 block from its first pixel, not from their mean.
    planes[side:] = cv2.cvtColor(cv2.blur(small, (2, 2), anchor=(0, 0)), cv2.COLOR_RGB2YUV_I420)[
        side:
    ]
    # Averaging evens out the aliasing that differs from one scale of decoding to another.
    return float(np.abs(cv2.blur(planes.astype(np.float32) - thumbnail, (3, 3))).max())

"""Choosing the groups and images that a report shows, and drawing them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cosal_dask.errors import CosalError
from cosal_dask.io import previews as preview
from cosal_dask.io.images.scaling import Pixels
from cosal_dask.io.sources.base import Source
from cosal_dask.store import Store, originals
from cosal_dask.store.parts import Arrays
from cosal_dask.store.walk import spread

# With the findings' MOST_SHOWN, these keep the pictures of a page under 17 MB.
MAX_IMAGES = 650
MAX_GROUPS = 60
STRIP_BYTES, LARGE_STRIP_BYTES = 11_000, 21_000
THUMBNAIL_BYTES = 4000
LARGE_HEIGHT = 200

_MAX_PER_SAMPLED_GROUP = 200
_MAX_HEAT_MAP_SIDE = 128
_NEIGHBOURS = 4
_ARRAYS = ["maps", "masks", *originals.ARRAYS]


@dataclass(frozen=True, slots=True)
class Card:
    row: dict[str, Any]  # of the store's table, with the `kind` of finding that it is
    picture: str
    photo_width: int  # of the picture's first panel; 0 if the photo cannot be read
    nearest: list[tuple[str, float]]  # within its group


@dataclass(frozen=True, slots=True)
class Panel:
    """What is shown of one group."""

    name: str
    images: int
    cards: list[Card]
    heat_map: str | None
    farthest: float


def choose_groups(sizes: dict[str, int]) -> tuple[list[str], int]:
    """The groups to show, and how many images of each at most."""
    names = list(sizes)
    if sum(sizes.values()) <= MAX_IMAGES:
        return names, MAX_IMAGES
    fitting = MAX_IMAGES * len(sizes) // sum(sizes.values())
    chosen = [names[index] for index in spread(len(names), min(max(fitting, MAX_GROUPS), 200))]
    return chosen, min(MAX_IMAGES // len(chosen), _MAX_PER_SAMPLED_GROUP)


def draw_finding(store: Store, source: Source | None, row: dict[str, Any]) -> Card:
    stored = store.read_images([row["id"]], _ARRAYS, row["group"])
    photo = read_photos(store, source, stored).get(row["id"])
    return _card(row, photo, stored, 0, [], is_large=True)


def draw_group(
    store: Store, source: Source | None, rows: list[dict[str, Any]], count: int, step: int
) -> Panel:
    """`rows` are those of every `step`-th of a group's `count` images."""
    name, shown, is_large = rows[0]["group"], slice(None, None, step), len(store) <= MAX_IMAGES // 2
    stored, distances = store.read(name, _ARRAYS, shown), store.group_distances(name, shown, shown)
    photos, cards = read_photos(store, source, stored), []
    for at, row in enumerate(rows):
        order = [other for other in np.argsort(distances[at]).tolist() if other != at]
        nearest = [(rows[o]["id"], float(distances[at, o])) for o in order[:_NEIGHBOURS]]
        cards.append(_card(row, photos.get(row["id"]), stored, at, nearest, is_large))
    mapped = distances[np.ix_(*2 * [spread(len(rows), _MAX_HEAT_MAP_SIDE)])]
    heat_map = preview.heat_map_url(mapped) if len(rows) > 1 else None
    return Panel(name, count, cards, heat_map, float(mapped.max()))


def _card(
    row: dict[str, Any],
    photo: Pixels | None,
    stored: Arrays,
    at: int,
    nearest: list[tuple[str, float]],
    is_large: bool,
) -> Card:
    size = preview.panel_size(
        stored["sizes"][at], LARGE_HEIGHT if is_large else preview.PANEL_HEIGHT
    )
    strip = preview.strip(photo, stored["maps"][at], stored["masks"][at], size)
    picture = preview.jpeg_url(strip, LARGE_STRIP_BYTES if is_large else STRIP_BYTES)
    return Card(row, picture, 0 if photo is None else size[1], nearest)


def draw_neighbours(
    store: Store, source: Source | None, card: Card
) -> tuple[bool, list[tuple[str, float, str]]]:
    """Whether the neighbours are from the whole store; the image and they, with thumbnails."""
    try:
        nearest, is_global = store.neighbours(card.row["id"], _NEIGHBOURS), True
    except CosalError:
        nearest, is_global = card.nearest, False
    hits = [(card.row["id"], 0.0), *nearest]
    ids = [id for id, _ in hits]
    stored = store.read_images(ids, ["maps", *originals.ARRAYS])
    photos = read_photos(store, source, stored)
    return is_global, [
        (id, distance, thumbnail(photos.get(id), saliency, size))
        for (id, distance), saliency, size in zip(
            hits, stored["maps"], stored["sizes"], strict=True
        )
    ]


def thumbnail(photo: Pixels | None, saliency: Pixels, size: Sequence[int]) -> str:
    picture = preview.coloured(saliency / np.float32(255)) if photo is None else photo
    return preview.jpeg_url(preview.fit(picture, preview.panel_size(size, 96)), THUMBNAIL_BYTES)


def read_photos(store: Store, source: Source | None, stored: Arrays) -> dict[str, Pixels]:
    """Those of the images that can still be read, and have not changed."""
    return originals.read_unchanged(source, stored, store.settings.side)[0] if source else {}

"""Choosing the groups and images that a report shows, and drawing them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosal_dask.errors import CosalError
from cosal_dask.io import previews as preview
from cosal_dask.io.images.scaling import Pixels
from cosal_dask.io.sources.base import Source
from cosal_dask.store import Store, originals
from cosal_dask.store.parts import Arrays
from cosal_dask.store.walk import seems_absent, spread

# Together these keep the pictures of a page under 16 MB.
MAX_IMAGES = 1000
MAX_GROUPS = 60
STRIP_BYTES = 11_000
THUMBNAIL_BYTES = 4000

_MAX_PER_SAMPLED_GROUP = 200
_MAX_EXAMINED = 1024
_MAX_HEAT_MAP_SIDE = 128
_NEIGHBOURS = 4
_ABSENT = 3  # as strong a doubt as being this many times too far from the others


class Doubt(NamedTuple):
    """Why an image is a likely outlier."""

    strength: float  # 1 is just past the limit
    reason: str


@dataclass(frozen=True, slots=True)
class Card:
    id: str
    picture: str
    thumbnail: str | None  # only for a likely outlier
    has_photo: bool
    presence: float
    doubt: Doubt | None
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
    chosen = [names[index] for index in spread(len(names), MAX_GROUPS)]
    return chosen, min(MAX_IMAGES // len(chosen), _MAX_PER_SAMPLED_GROUP)


def find_doubts(distances: NDArray[np.float32], presence: NDArray[np.float32]) -> dict[int, Doubt]:
    """The likely outliers of a group, the most likely first."""
    doubts = {}
    if len(distances) >= 4:
        # The median of the distances to the others: each row's least is its own 0.
        typical = np.median(np.sort(distances, axis=1)[:, 1:], axis=1)
        usual = float(np.median(typical))
        deviation = 1.4826 * float(np.median(np.abs(typical - usual)))
        limit = max(usual + 3 * deviation, 1.5 * usual, 1e-3)
        for row in np.flatnonzero(typical > limit).tolist():
            reason = f"{typical[row]:.2f} from the others, where {usual:.2f} is usual"
            doubts[row] = Doubt(float(typical[row]) / limit, reason)
    for row in np.flatnonzero(seems_absent(presence)).tolist():
        doubts[row] = Doubt(_ABSENT - float(presence[row]), "the object may be absent")
    return dict(sorted(doubts.items(), key=lambda pair: pair[1], reverse=True))


def draw_group(store: Store, source: Source | None, name: str, count: int, most: int) -> Panel:
    examined = slice(None, None, -(-count // _MAX_EXAMINED))
    listed = store.read(name, ["ids", "presence"], examined)
    ids, presence = listed["ids"].tolist(), listed["presence"]
    distances = store.group_distances(name, examined, examined)
    doubts = find_doubts(distances, presence)
    doubted = list(doubts)[: most // 4]
    others = [row for row in range(len(ids)) if row not in doubted]
    rows = sorted(doubted + [others[at] for at in spread(len(others), most - len(doubted))])

    wanted = ["maps", "masks", *originals.ARRAYS]
    stored = store.read(name, wanted, [row * examined.step for row in rows])
    photos = read_photos(store, source, stored)
    cards = []
    for at, row in enumerate(rows):
        photo, size = photos.get(ids[row]), stored["sizes"][at]
        picture = preview.strip(
            photo, stored["maps"][at], stored["masks"][at], preview.panel_size(size)
        )
        order = [other for other in np.argsort(distances[row]).tolist() if other != row]
        cards.append(
            Card(
                id=ids[row],
                picture=preview.jpeg_url(picture, STRIP_BYTES),
                thumbnail=thumbnail(photo, stored["maps"][at], size) if row in doubts else None,
                has_photo=photo is not None,
                presence=float(presence[row]),
                doubt=doubts.get(row),
                nearest=[(ids[o], float(distances[row, o])) for o in order[:_NEIGHBOURS]],
            )
        )
    mapped = [rows[at] for at in spread(len(rows), _MAX_HEAT_MAP_SIDE)]
    shown = distances[np.ix_(mapped, mapped)]
    heat_map = preview.heat_map_url(shown) if len(rows) > 1 else None
    return Panel(name, count, cards, heat_map, float(shown.max()))


def draw_neighbours(
    store: Store, source: Source | None, card: Card
) -> tuple[bool, list[tuple[str, float, str]]]:
    """Whether the neighbours are from the whole store; the image and they, with thumbnails."""
    try:
        nearest, is_global = store.neighbours(card.id, _NEIGHBOURS), True
    except CosalError:
        nearest, is_global = card.nearest, False
    hits = [(card.id, 0.0), *nearest]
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

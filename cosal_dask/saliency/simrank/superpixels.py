"""SLIC superpixels (Achanta et al., 2012) and what is known about each."""

from dataclasses import dataclass

import numpy as np

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.scaling import as_bytes

GRID = 12
COUNT = GRID * GRID
MATRIX_BYTES = 4 * COUNT * COUNT
COMPACTNESS = 12.0
ROUNDS = 3


@dataclass(frozen=True)
class Superpixels:
    """COUNT regions of each image. One that lost all its pixels has no area and no neighbour."""

    labels: Array  # (n, side * side) uint16
    areas: Array  # (n, COUNT), shares of the image
    colours: Array  # (n, COUNT, 4), mean Lab and texture
    positions: Array  # (n, COUNT, 2), mean y and x in [0, 1]
    contact: Array  # (n, COUNT, COUNT) uint8, about half the pixels along which two regions touch
    border: Array  # (n, COUNT), shares of the image's outline

    @property
    def adjacent(self) -> Array:
        return self.contact > 0

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, images: slice) -> "Superpixels":
        return Superpixels(**{name: array[images] for name, array in vars(self).items()})

    def means(self, backend: Backend, values: Array) -> Array:
        """The mean in each region of per-pixel values in [0, 1]."""
        sums = backend.histogram(self.labels, COUNT, as_bytes(values)).astype(np.float32)
        return sums / (255 * backend.xp.maximum(self.areas * self.labels.shape[1], 1))


def squared_distances(first: Array, second: Array) -> Array:
    """(n, a, b) for a few coordinates (n, a, d) and (n, b, d)."""
    rows, columns = first.transpose(2, 0, 1).copy(), second.transpose(2, 0, 1).copy()
    return sum((a[:, :, None] - b[:, None]) ** 2 for a, b in zip(rows, columns, strict=True))


def slic(backend: Backend, features: Array, side: int, rounds: int = ROUNDS) -> Superpixels:
    """Superpixels of `pixel_features`. Texture describes them but does not shape them."""
    xp, count = backend.xp, len(features)
    lab = backend.to_device(features[:, :3]).reshape(count, 3, side, side)
    places = np.indices((side, side))
    # Rounds move centres to their means over every second row and column, which is as good.
    points = xp.empty((count, 6, side // 2, side // 2), np.uint8)
    points[:, :3] = lab[..., ::2, ::2]
    points[:, 3:5] = backend.to_device(places[:, ::2, ::2], np.uint8)
    points[:, 5] = features[:, 3].reshape(count, side, side)[:, ::2, ::2]

    def means(labels: Array, fallback: Array | float) -> Array:
        thinned = labels[:, ::2, ::2].reshape(count, -1)
        moments = backend.label_moments(thinned, points.reshape(count, 6, -1), COUNT)
        return backend.label_means(moments, fallback)

    rows, columns = places * GRID // side
    cells = backend.to_device(rows * GRID + columns, np.uint8)
    centres = means(xp.broadcast_to(cells, (count, side, side)), 0.0)
    for _ in range(rounds):
        labels = backend.slic_assign(lab, centres, GRID, (COMPACTNESS * GRID / side) ** 2)
        centres = means(labels, centres)
    outline = xp.concatenate([labels[:, 0], labels[:, -1], labels[..., 0], labels[..., -1]], axis=1)
    flat = labels.reshape(count, -1).astype(np.uint16)
    return Superpixels(
        labels=flat,
        areas=backend.histogram(flat, COUNT).astype(np.float32) / side**2,
        colours=xp.concatenate([centres[..., :3], centres[..., 5:]], axis=2),
        positions=(centres[..., 3:5] + 0.5) / side,
        contact=_contact(backend, labels),
        border=backend.histogram(outline, COUNT).astype(np.float32) / (4 * side),
    )


def _contact(backend: Backend, labels: Array) -> Array:
    """How much regions touch, judged along every second row and column."""
    count, first = len(labels), labels.astype(np.uint16) * COUNT
    across = (first[:, ::2, :-1] + labels[:, ::2, 1:]).reshape(count, -1)
    down = (first[:, :-1, ::2] + labels[:, 1:, ::2]).reshape(count, -1)
    contacts = backend.histogram(backend.xp.concatenate([across, down], axis=1), COUNT * COUNT)
    one_way = backend.xp.minimum(contacts, 127).astype(np.uint8).reshape(count, COUNT, COUNT)
    return (one_way + one_way.transpose(0, 2, 1)) * ~backend.xp.eye(COUNT, dtype=bool)

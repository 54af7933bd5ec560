"""A few numbers about each image's result, from which a store's table is made."""

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.analysis.instances import count_objects

FACTS = "facts"
NAMES = (
    *("width", "height", "presence", "quality", "area"),
    *("box_x", "box_y", "box_width", "box_height", "instances"),
)

Floats = NDArray[np.float64]

_LIKELY, _SURE = 25, 230  # levels of a map


def facts_of(
    maps: NDArray[np.uint8],
    masks: NDArray[np.uint8],
    presence: NDArray[np.float32],
    sizes: NDArray[np.int32],
) -> NDArray[np.float32]:
    """(n, len(NAMES)). Areas and boxes are in each image's own pixels."""
    rows, side, shown = np.zeros((len(maps), len(NAMES))), maps.shape[1], masks.view(np.bool_)
    areas, scale = _sums(masks), sizes[:, ::-1] / side
    lines = np.stack([shown.any(axis=1), shown.any(axis=2)], axis=1)
    starts = np.rint(lines.argmax(axis=2) * scale)
    extents = np.rint((side - lines[..., ::-1].argmax(axis=2)) * scale) - starts
    rows[:, :2], rows[:, 2], rows[:, 3] = sizes[:, ::-1], presence, _quality(maps, masks, areas)
    rows[:, 4] = np.maximum(np.rint(areas * scale[:, 0] * scale[:, 1]), 1)
    rows[:, 5:7], rows[:, 7:9] = starts, np.maximum(extents, 1)
    rows[:, 9] = list(map(count_objects, masks))
    rows[areas == 0, 3:] = 0
    return rows.astype(np.float32)


def _quality(maps: NDArray[np.uint8], masks: NDArray[np.uint8], areas: Floats) -> Floats:
    """A doubtful map gives a poor mask. This is the geometric mean of two measures of sureness.

    One is the IoU if each pixel is the object's with the chance that the map gives it. The other
    is the share of the likely pixels that are sure.
    """
    inside = _sums(maps * masks) / 255
    expected = inside / np.maximum(areas + _sums(maps) / 255 - inside, 1)
    sure, likely = (_sums((maps > level).view(np.uint8)) for level in (_SURE, _LIKELY))
    return np.sqrt(expected * sure / np.maximum(likely, 1))


def _sums(planes: NDArray[np.uint8]) -> Floats:
    totals = cv2.reduce(planes.reshape(len(planes), -1), 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S)
    return np.asarray(totals[:, 0], np.float64)

"""A few numbers about each image's result, from which a store's table is made."""

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.analysis.instances import separate_objects

FACTS = "facts"
NAMES = (
    *("width", "height", "presence", "quality", "area"),
    *("box_x", "box_y", "box_width", "box_height", "instances"),
)

_LIKELY, _SURE = 25, 230  # levels of a map


def facts_of(
    maps: NDArray[np.uint8],
    masks: NDArray[np.uint8],
    presence: NDArray[np.float32],
    sizes: NDArray[np.int32],
) -> NDArray[np.float32]:
    """(n, len(NAMES)). Areas and boxes are in each image's own pixels."""
    rows, side = np.zeros((len(maps), len(NAMES)), np.float32), maps.shape[1]
    for row, saliency, mask, sure, (height, width) in zip(
        rows, maps, masks, presence.tolist(), sizes.tolist(), strict=True
    ):
        row[:3] = width, height, sure
        if area := cv2.countNonZero(mask):
            left, top, wide, high = cv2.boundingRect(mask)
            x, y = width / side, height / side
            corners = (
                round(left * x),
                round(top * y),
                round((left + wide) * x),
                round((top + high) * y),
            )
            extent = max(corners[2] - corners[0], 1), max(corners[3] - corners[1], 1)
            count = separate_objects(mask.view(np.bool_))[0]
            row[3:] = (
                quality(saliency, mask, area),
                max(round(area * x * y), 1),
                *corners[:2],
                *extent,
                count,
            )
    return rows


def quality(saliency: NDArray[np.uint8], mask: NDArray[np.uint8], area: int) -> float:
    """A doubtful map gives a poor mask. This is the geometric mean of two measures of sureness.

    One is the IoU if each pixel is the object's with the chance that the map gives it. The other
    is the share of the likely pixels that are sure.
    """
    inside = cv2.mean(saliency, mask)[0] * area / 255
    expected = inside / (area + cv2.sumElems(saliency)[0] / 255 - inside)
    sure, likely = (int(np.count_nonzero(saliency > level)) for level in (_SURE, _LIKELY))
    return float(np.sqrt(expected * sure / max(likely, 1)))

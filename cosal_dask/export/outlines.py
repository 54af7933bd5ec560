"""A mask's separate objects, and their polygons."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.analysis.instances import separate_objects
from cosal_dask.io.images.scaling import shrink

Ring = NDArray[np.int32]  # (n, 2): x and y

TOLERANCE = 0.7  # pixels that a polygon may lie off the outline


def objects_of(mask: NDArray[np.bool_], side: int) -> Iterator[NDArray[np.bool_]]:
    """They are told apart at the working size `side`, as the store counts them."""
    count, labels = separate_objects(shrink(mask * np.uint8(255), side) > 63)
    large = cv2.resize(labels, mask.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return (mask & (large == number) for number in range(1, count + 1))


def polygons_of(mask: NDArray[np.bool_]) -> list[Ring]:
    """One for each piece. A hole is joined to its piece's outline by a cut of no width."""
    outlines, tree = cv2.findContours(mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [cv2.approxPolyDP(outline, TOLERANCE, True)[:, 0] for outline in outlines]
    parents: Any = tree[0, :, 3] if rings else []
    pieces = {n: ring for n, ring in enumerate(rings) if parents[n] < 0 and len(ring) > 2}
    for ring, parent in zip(rings, parents, strict=True):
        if parent in pieces and len(ring) > 2:
            pieces[parent] = joined(pieces[parent], ring)
    return [np.asarray(piece, np.int32) for piece in pieces.values()]


def joined(first: Any, second: Any) -> Ring:
    """One ring that goes round both, and crosses between their nearest corners."""
    from scipy.spatial import KDTree

    distances, places = KDTree(first).query(second)
    there = int(distances.argmin())
    here = places[there] + 1
    return np.concatenate([first[:here], second[there:], second[: there + 1], first[here - 1 :]])

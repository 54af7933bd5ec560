"""The default distance: squared Euclidean distance between the stored `vectors`.

Vectors are small whole numbers, so float32 sums them without rounding. A distance is therefore the
same whatever the device, the library or the block that it is computed in.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosal_dask.kernels import Array

Descriptors = Mapping[str, NDArray[Any]]
Vectors = NDArray[np.int8]
Distances = NDArray[np.float32]

SCALE = 2.0**-17  # one over the square of a vector's length


def as_rows(xp: Any, vectors: Array) -> Array:
    """Floats such that `as_rows(a) @ as_columns(b).T` holds the distances."""
    rows = xp.ones((len(vectors), vectors.shape[1] + 2), np.float32)
    rows[:, :-2] = vectors
    rows[:, -2] = xp.einsum("nd,nd->n", rows[:, :-2], rows[:, :-2])
    return rows


def as_columns(xp: Any, vectors: Array) -> Array:
    columns = as_rows(xp, vectors)
    columns[:, -1] = columns[:, -2]
    columns[:, -2] = 1
    columns[:, :-2] *= -2
    columns *= SCALE
    return columns


def vector_distances(rows: Vectors, columns: Vectors) -> Distances:
    return np.asarray(as_rows(np, rows) @ as_columns(np, columns).T)


def as_floats(vectors: Vectors) -> NDArray[np.float32]:
    """Of about unit length. Their squared Euclidean distance is the default distance."""
    return vectors * np.float32(SCALE**0.5)


def distance_matrix(rows: Descriptors, columns: Descriptors, name: str = "vectors") -> Distances:
    """From each image of `rows` to each of `columns`: symmetric, and 0 for equal descriptors."""
    return vector_distances(rows[name], columns[name])

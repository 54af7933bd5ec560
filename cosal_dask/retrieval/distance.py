"""The robust image distance (Fu, Cao and Tu, Eq. 11 and 12)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosal_dask.kernels import load_backend

Descriptors = Mapping[str, NDArray[Any]]


def distance_matrix(rows: Descriptors, columns: Descriptors) -> NDArray[np.float32]:
    backend = load_backend("cpu")

    def chi_squared(name: str) -> NDArray[np.float32]:
        a, b = (d[name] / np.maximum(d[name].sum(1, keepdims=True), 1) for d in (rows, columns))
        return np.asarray(backend.chi_squared(a[None], b[None])[0] / 2)

    rates = rows["saliency_sums"][:, None] + columns["saliency_sums"]
    share = rates[..., 0] / np.maximum(rates.sum(2), 1e-9)
    return np.asarray(share * chi_squared("foreground") + (1 - share) * chi_squared("background"))

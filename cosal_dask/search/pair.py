"""The robust distance between two images that are in no store."""

from typing import Any

from cosal_dask.detection import detect
from cosal_dask.retrieval.printed import Metric, measure_for
from cosal_dask.settings import Method


def robust_distance(
    a: Any, b: Any, metric: Metric | None = "chi2", method: Method = "semantic", **settings: Any
) -> float:
    """Eq. 12 of Fu, Cao and Tu: the pair's common object weighs more than its backgrounds.

    `a` and `b` are images as `detect` takes them. `metric` compares two 512-bin colour histograms
    that each sum to 1: "chi2", "hellinger", "intersection", "cosine", "euclidean", "cityblock",
    "jensenshannon", or any function of the two. None gives the distance that stores hold instead.

    >>> from skimage import data
    >>> left, right, _ = data.stereo_motorcycle()
    >>> robust_distance(left, right) < robust_distance(left, data.astronaut())
    True
    """
    names, measure = measure_for(metric)
    arrays = detect([a, b], method, **settings).arrays
    first, second = ({name: arrays[name][i : i + 1] for name in names} for i in (0, 1))
    return float(measure(first, second)[0, 0])

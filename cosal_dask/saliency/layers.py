"""A learned method's findings, with what is needed to draw its maps for another object."""

from collections.abc import Callable
from dataclasses import dataclass

from cosal_dask.kernels import Array
from cosal_dask.saliency.batch import Saliency


@dataclass(frozen=True, kw_only=True)
class Layers(Saliency):
    """In a video, motion rather than the group's consensus says which object is meant."""

    patches: Array  # (n, p, d) float32 tokens of a square grid, of unit length
    objectness: Array  # (n, s, s) float32 logits: is this any object at all?
    # From some rows (m,) and new logits (m, s, s) to their refined maps (m, side, side).
    redraw: Callable[[Array, Array], Array]

"""What every method takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosal_dask.kernels import Array, Backend

DETAILS, DETAIL_LENGTH = 120, 200  # the size and the length of what is local to a patch


class Marks(NamedTuple):
    """Hints, on the host. A hinted image need not be in the batch."""

    group: NDArray[np.intp]  # (m,) that each is for
    images: NDArray[np.uint8]  # (m, side, side, 3)
    planes: NDArray[np.float32]  # (m, side, side): how much of each pixel is marked
    is_object: NDArray[np.bool_]  # (m,) or else "not this"
    is_whole: NDArray[np.bool_]  # (m,) as a box is, while a point marks only a part


@dataclass(frozen=True)
class Batch:
    """Many groups of images, one after another, on one device.

    A group's model is fitted on its leading `references` images alone and applied to all of
    them. A huge group is therefore done in chunks that each start with the same references.
    """

    backend: Backend
    images: Array  # (n, side, side, 3) uint8 RGB
    sizes: NDArray[np.intp]  # (groups,), on the host
    references: NDArray[np.intp]  # (groups,), on the host
    keys: NDArray[np.uint64] | int = 0  # (n,) equal only for copies; they rise with brightness
    marks: Marks | None = None

    @cached_property
    def starts(self) -> NDArray[np.intp]:
        """The index of each group's first image."""
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def group(self) -> NDArray[np.intp]:
        """The group of each image."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def rank(self) -> NDArray[np.intp]:
        """The place of each image in its group."""
        return np.arange(len(self.group)) - self.starts[self.group]

    @cached_property
    def is_reference(self) -> NDArray[np.bool_]:
        return self.rank < self.references[self.group]

    def per_image(self, of_groups: Array) -> Array:
        """Each group's item, repeated for its images."""
        return of_groups[self.backend.to_device(self.group)]

    def reference_sums(self, of_images: Array) -> Array:
        """Each group's sum over its references."""
        return self.backend.segment_sums(of_images, self.starts, self.references)

    def sums_of_others(self, of_images: Array) -> Array:
        """For each image, the sum of rows (n, d) over its group's references, itself left out."""
        own = of_images * self.backend.to_device(self.is_reference, np.float32)[:, None]
        return self.backend.xp.maximum(self.per_image(self.reference_sums(of_images)) - own, 0)


@dataclass(frozen=True)
class Saliency:
    """A method's findings for each image of a batch, on the batch's device."""

    maps: Array  # (n, side, side) float32 in [0, 1]; the object is above one half
    presence: Array  # (n,) float32 in [0, 1]: is the group's object in this image?
    embeddings: dict[str, Array] = field(default_factory=dict)  # learned descriptors, each (n, d)
    details: Array | None = None  # (n, p, DETAILS) int8, from a method that has embeddings

    def __getitem__(self, rows: slice) -> "Saliency":
        embeddings = {name: values[rows] for name, values in self.embeddings.items()}
        details = None if self.details is None else self.details[rows]
        return Saliency(self.maps[rows], self.presence[rows], embeddings, details)


@dataclass(frozen=True, kw_only=True)
class LearnedSaliency(Saliency):
    """In a video, motion rather than the group's consensus says which object is meant."""

    looks: Array  # (n, p, d) float32 tokens of a square grid, of unit length
    objectness: Array  # (n, p) float32 logits: is this any object at all?
    # From some rows (m,), and how well their patches match (m, p), to new maps (m, side, side).
    redraw: Callable[[Array, Array], Array]

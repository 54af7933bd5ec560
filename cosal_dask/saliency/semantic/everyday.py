"""What everyday photos look like to a backbone: shipped statistics to set a group against."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.batch import DETAIL_LENGTH, DETAILS
from cosal_dask.saliency.planes import unit

BRIEF = 128  # of a look's leading axes are enough to match it with another
EARLY = 44  # of the DETAILS come from an early layer


@dataclass(frozen=True)
class Everyday:
    mean: Array  # (d,) of all patches
    whitening: Array  # (d, d) makes backgrounds white noise; the axes that vary most come first
    colouring: Array  # (d, d) undoes that
    kinds: Array  # (k, BRIEF) the centres of clusters of looks
    commonness: Array  # (k + 1,) a regression on the kinds, of a look's best match in a photo
    early_axes: Array  # (d + 1, EARLY) with a shift as the last row
    late_axes: Array  # (d + 1, DETAILS - EARLY)

    @classmethod
    def unknown(cls, width: int) -> Self:
        """For a backbone that has no fitted head."""
        shapes = (width, width), (width + 1, EARLY), (width + 1, DETAILS - EARLY)
        same, early, late = (np.eye(*shape, dtype=np.float32) for shape in shapes)
        kinds = np.zeros((1, min(BRIEF, width)), np.float32)
        return cls(0 * same[0], same, same, kinds, np.zeros(2, np.float32), early, late)

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    def on(self, backend: Backend) -> Self:
        return type(self)(*(backend.to_device(getattr(self, name)) for name in self.names()))

    def looks(self, backend: Backend, patches: Array) -> tuple[Array, Array]:
        """Whitened patch tokens of unit length, and the lengths that they had."""
        whitened = (patches - self.mean) @ self.whitening
        lengths = backend.xp.sqrt((whitened * whitened).sum(-1) + 1e-24)
        return whitened / lengths[..., None], lengths

    def tokens(self, looks: Array, lengths: Array) -> Array:
        return (looks * lengths[..., None]) @ self.colouring + self.mean

    def mean_token(self, looks: Array, lengths: Array, weights: Array) -> Array:
        """The mean (n, d) under `weights` (n, p) of the tokens that `looks` were made from."""
        shares = (weights + 1e-12) / (weights + 1e-12).sum(1, keepdims=True)
        return ((shares * lengths)[:, None] @ looks)[:, 0] @ self.colouring + self.mean

    def usual_match(self, brief: Array) -> Array:
        """How well each look (n, p, BRIEF) is matched in a photo taken at random."""
        closeness = (brief @ self.kinds.T).clip(0, None) ** 2
        return closeness @ self.commonness[:-1] + self.commonness[-1]

    def details(self, backend: Backend, early: Array, patches: Array) -> Array:
        """An early layer, which sees print and texture, beside the last, which sees parts."""
        layers = (early.astype(np.float32), self.early_axes), (patches, self.late_axes)
        parts = [unit(backend, layer @ axes[:-1] + axes[-1]) for layer, axes in layers]
        both = backend.xp.concatenate(parts, axis=2) * (DETAIL_LENGTH / 2**0.5)
        return backend.xp.rint(both).clip(-127, 127).astype(np.int8)


def brief(backend: Backend, looks: Array) -> Array:
    return unit(backend, looks[..., :BRIEF])

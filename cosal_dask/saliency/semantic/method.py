"""The layers in order: backbone, per-image head, group consensus, propagation, pixels."""

from typing import NamedTuple

import numpy as np

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.batch import Batch, LearnedSaliency
from cosal_dask.saliency.planes import as_patches, resized, sigmoid, unit, weighted_mean
from cosal_dask.saliency.registry import MethodSettings
from cosal_dask.saliency.semantic.colours import refiner_inputs
from cosal_dask.saliency.semantic.consensus import Patches, find_consensus
from cosal_dask.saliency.semantic.groups import Groups
from cosal_dask.saliency.semantic.model import open_model
from cosal_dask.saliency.semantic.propagation import propagate
from cosal_dask.saliency.semantic.runtime import Runtime

BLANK = 8  # an image shows nothing if no channel spans this many levels


class Encoded(NamedTuple):
    """All that is known of each image before its group is considered."""

    token: Array  # (n, d)
    attended_token: Array  # (n, d)
    patches: Array  # (n, p, d)
    objectness: Array  # (n, s, s) logits
    is_blank: Array  # (n,)


class Semantic:
    """Holds the networks on one device."""

    def __init__(self, settings: MethodSettings, backend: Backend, threads: int = 1) -> None:
        model, self.backend = open_model(settings.model), backend
        self.runtime = Runtime(model, backend, settings.side, threads)
        self.backbone = self.runtime.load("backbone")
        self.head, self.refiner = self.runtime.load(model.head), self.runtime.load("refiner")
        self._background = [backend.to_device(values) for values in model.background()]
        self._last_references: tuple[bytes, list[Array]] = b"", []  # their keys, and themselves

    def __call__(self, batch: Batch) -> LearnedSaliency:
        images, in_slabs = batch.images, self.runtime.in_slabs
        encoded = Encoded(*self._encode_batch(batch))
        patches, objectness = encoded.patches, encoded.objectness
        groups = Groups.of(batch, encoded.is_blank)
        whitened = Patches(patches, *self._background)
        scores, presence, peak = find_consensus(self.backend, whitened, objectness, groups)
        presence = presence[:, 0] * ~encoded.is_blank
        maps, inside = in_slabs(self._draw_common, images, patches, objectness, scores, peak)
        maps *= ((2 * presence).clip(None, 1) ** 2)[:, None, None]

        def redraw(rows: Array, logits: Array) -> Array:
            new, inside[rows] = in_slabs(self._draw, images[rows], patches[rows], logits)
            return new

        embeddings = {
            "token": encoded.token,
            "attended_token": encoded.attended_token,
            "object_token": inside,
        }
        return LearnedSaliency(
            maps, presence, embeddings, patches=patches, objectness=objectness, redraw=redraw
        )

    def _encode(self, images: Array) -> Encoded:
        token, patches, middle, attention = self.backbone(images)
        attended = unit(self.backend, weighted_mean(patches, attention[:, -1].mean(1)))
        spans = images.max(1).max(1) - images.min(1).min(1)
        (objectness,) = self.head(middle, attention)
        return Encoded(token, attended, patches, objectness, spans.max(1) < BLANK)

    def _encode_batch(self, batch: Batch) -> list[Array]:
        """The chunks of a huge group start with the same references: encode those once."""
        images, count = batch.images, int(batch.references[0])
        if len(batch.sizes) > 1 or count == len(images) or not isinstance(batch.keys, np.ndarray):
            return self.runtime.in_slabs(self._encode, images)
        keys, known = self._last_references
        if keys != batch.keys[:count].tobytes():
            known = self.runtime.in_slabs(self._encode, images[:count])
            self._last_references = batch.keys[:count].tobytes(), known
        rest = self.runtime.in_slabs(self._encode, images[count:])
        return [self.backend.xp.concatenate(pair) for pair in zip(known, rest, strict=True)]

    def _draw_common(self, images: Array, patches: Array, *evidence: Array) -> list[Array]:
        coarse = propagate(self.backend, Patches(patches, *self._background), *evidence)
        return self._draw(images, patches, *coarse)

    def _draw(
        self, images: Array, patches: Array, coarse: Array, ceiling: Array | None = None
    ) -> list[Array]:
        """The maps, and the mean tokens inside them."""
        backend = self.backend
        (logits,) = self.refiner(*refiner_inputs(backend, images, coarse))
        if ceiling is not None:  # the refiner would complete an object that the group has split
            logits = backend.xp.minimum(logits, resized(backend, ceiling, logits.shape[-1]))
        maps = sigmoid(backend, logits)
        return [maps, unit(backend, weighted_mean(patches, as_patches(backend, maps, patches)))]

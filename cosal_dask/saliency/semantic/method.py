"""The layers in order: backbone, per-image head, the group's selection, decoder, pixels."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.batch import Batch, LearnedSaliency
from cosal_dask.saliency.planes import as_patches, as_planes, sigmoid, unit, weighted_mean
from cosal_dask.saliency.registry import MethodSettings
from cosal_dask.saliency.semantic.colours import refiner_inputs
from cosal_dask.saliency.semantic.everyday import brief
from cosal_dask.saliency.semantic.groups import Groups
from cosal_dask.saliency.semantic.guidance import Guidance, marked_looks
from cosal_dask.saliency.semantic.model import open_model
from cosal_dask.saliency.semantic.propagation import CONFIDENT, MATCH, SLOPE, evidence, relative
from cosal_dask.saliency.semantic.runtime import Runtime
from cosal_dask.saliency.semantic.selection import select

BLANK = 8  # an image shows nothing if no channel spans this many levels
WEAKEST = 0.5  # of a given detector's best scores that is still taken for the whole object


class Encoded(NamedTuple):
    """All that is known of each image before its group is considered."""

    looks: Array  # (n, p, d)
    lengths: Array  # (n, p)
    objectness: Array  # (n, p) logits
    state: Array  # (n, g, g, c) float16, for the decoder
    token: Array  # (n, d)
    attended_token: Array  # (n, d)
    details: Array  # (n, p, DETAILS) int8
    is_blank: Array  # (n,)


class Semantic:
    """Holds the networks on one device."""

    def __init__(
        self, settings: MethodSettings, backend: Backend, threads: int = 1, is_query: bool = False
    ) -> None:
        model, self.backend = open_model(settings.model), backend
        self.runtime = Runtime(model, backend, settings.side, threads, is_query)
        self.backbone = self.runtime.load("backbone")
        self.head, self.refiner = self.runtime.load(model.head), self.runtime.load("refiner")
        self.decoder = self.runtime.load("decoder") if model.head_file else None
        self.everyday = model.everyday().on(backend)
        self._last_references: tuple[bytes, list[Array]] = b"", []  # their keys, and themselves

    def __call__(self, batch: Batch) -> LearnedSaliency:
        backend, in_slabs = self.backend, self.runtime.in_slabs
        encoded = Encoded(*self._encode_batch(batch))
        looks, objectness = encoded.looks, encoded.objectness
        groups = Groups.of(batch, encoded.is_blank)
        chosen = select(
            backend, self.everyday, in_slabs, looks, objectness, groups, self._guidance(batch)
        )
        known = batch.images, *encoded[:4], chosen.peak
        maps, inside = in_slabs(self._draw, *known, chosen.in_company, chosen.match, chosen.ceiling)
        presence = chosen.presence * ~encoded.is_blank
        maps *= ((2 * presence).clip(None, 1) ** 2)[:, None, None]

        def redraw(rows: Array, match: Array) -> Array:
            told = backend.xp.ones_like(match[:, :1]), match, SLOPE * (match - MATCH)
            new, inside[rows] = in_slabs(self._draw, *(each[rows] for each in known), *told)
            return new

        embeddings = {
            "token": encoded.token,
            "attended_token": encoded.attended_token,
            "object_token": inside,
        }
        found = maps, presence, embeddings, encoded.details
        return LearnedSaliency(*found, looks=looks, objectness=objectness, redraw=redraw)

    def encode(self, images: Array) -> Encoded:
        return Encoded(*self.runtime.in_slabs(self._encode, images))

    def find(self, images: Array, detector: Array, encoded: Encoded | None = None) -> Array:
        """Maps of what a linear `detector` on the tokens scores about 1; its last is a bias."""
        known = (encoded or self.encode(images))[:4]
        scores = self.everyday.tokens(*known[:2]) @ detector[:-1] + detector[-1]
        match = scores / scores.max(1, keepdims=True).clip(WEAKEST, None)
        one = self.backend.xp.ones_like(match[:, :1])
        told = CONFIDENT * one, one, match, SLOPE * (match - MATCH)
        return self.runtime.in_slabs(self._draw, images, *known, *told)[0]

    def _guidance(self, batch: Batch) -> Guidance | None:
        if (marks := batch.marks) is None:
            return None
        backend, to_device = self.backend, self.backend.to_device
        known = self.encode(to_device(marks.images))
        cover = as_patches(backend, to_device(marks.planes), known.looks)
        meant, partings = marked_looks(backend, known.looks, known.objectness, relative(cover))

        def total(looks: Array, chosen: NDArray[np.bool_]) -> Array:
            return to_device((batch.group[:, None] == marks.group) & chosen, np.float32) @ looks

        wanted, unwanted = (
            unit(backend, total(meant, chosen)) for chosen in (marks.is_object, ~marks.is_object)
        )
        signs = to_device(np.where(marks.is_object, 1, -1)[:, None], np.float32)
        return Guidance(wanted, unwanted, total(signs * partings, marks.is_whole))

    def _encode(self, images: Array) -> Encoded:
        backend = self.backend
        token, patches, middle, attention = self.backbone(images)
        objectness, state = self.head(middle, attention)
        early = middle.reshape(*patches.shape[:2], -1)[..., : patches.shape[2]]
        spans = images.max(1).max(1) - images.min(1).min(1)
        return Encoded(
            *self.everyday.looks(backend, patches),
            objectness.reshape(len(images), -1),
            state.astype(np.float16),
            token,
            unit(backend, weighted_mean(patches, attention[:, -1].mean(1))),
            self.everyday.details(backend, early, patches),
            spans.max(1) < BLANK,
        )

    def _encode_batch(self, batch: Batch) -> list[Array]:
        """The chunks of a huge group start with the same references: encode those once."""
        images, count = batch.images, int(batch.references[0])
        if len(batch.sizes) > 1 or count == len(images) or not isinstance(batch.keys, np.ndarray):
            return list(self.encode(images))
        keys, known = self._last_references
        if keys != batch.keys[:count].tobytes():
            known = self.runtime.in_slabs(self._encode, images[:count])
            self._last_references = batch.keys[:count].tobytes(), known
        rest = self.runtime.in_slabs(self._encode, images[count:])
        return [self.backend.xp.concatenate(pair) for pair in zip(known, rest, strict=True)]

    def _draw(
        self,
        images: Array,
        looks: Array,
        lengths: Array,
        objectness: Array,
        state: Array,
        peak: Array,
        in_company: Array,
        match: Array,
        ceiling: Array,
    ) -> list[Array]:
        """The maps, and the mean tokens inside them."""
        backend, xp = self.backend, self.backend.xp
        on_grid = (len(images), *2 * [math.isqrt(looks.shape[1])], -1)
        told = evidence(backend, objectness, match, peak, in_company).reshape(on_grid)
        coarse = told[..., 0]
        if self.decoder:
            inputs = state.astype(np.float32), told, brief(backend, looks).reshape(on_grid)
            (coarse,) = self.decoder(*inputs)
        coarse = xp.minimum(coarse, as_planes(backend, ceiling, coarse.shape[1]))
        (logits,) = self.refiner(*refiner_inputs(backend, images, coarse))
        # The refiner, too, would complete an object that the group has split.
        maps = sigmoid(backend, xp.minimum(logits, as_planes(backend, ceiling, logits.shape[1])))
        inside = self.everyday.mean_token(looks, lengths, as_patches(backend, maps, looks))
        return [maps, unit(backend, inside)]

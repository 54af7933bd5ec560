"""The layers in order: backbone, per-image head, group consensus, propagation, pixels."""

from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional
from torch.utils.dlpack import from_dlpack

from cosal_dask.kernels import Array, Device
from cosal_dask.saliency.batch import Batch
from cosal_dask.saliency.layers import Layers
from cosal_dask.saliency.semantic.backbone import Backbone
from cosal_dask.saliency.semantic.consensus import Patches, find_consensus, weighted_mean
from cosal_dask.saliency.semantic.files import REFINER_FILE, model_folder
from cosal_dask.saliency.semantic.groups import Groups
from cosal_dask.saliency.semantic.head import as_patches, load_head, resized
from cosal_dask.saliency.semantic.propagation import propagate
from cosal_dask.saliency.semantic.refiner import Refiner, pixel_cues
from cosal_dask.saliency.semantic.runtime import Runtime
from cosal_dask.settings import Settings

BLANK = 8  # an image shows nothing if no channel spans this many levels


class Encoded(NamedTuple):
    """All that is known of each image before its group is considered."""

    token: Tensor  # (n, d)
    attended_token: Tensor  # (n, d)
    patches: Tensor  # (n, p, d)
    objectness: Tensor  # (n, 1, s, s) logits
    is_blank: Tensor  # (n,)


class Semantic:
    """Holds the networks on one device. Arrays cross to and from PyTorch by DLPack, uncopied."""

    def __init__(self, settings: Settings, device: Device) -> None:
        self.runtime = runtime = Runtime(device)
        backbone, refiner = Backbone(model_folder(settings.model)), Refiner()
        refiner.load_state_dict(load_file(REFINER_FILE))
        self.head = load_head(backbone).to(runtime.device)
        self.refiner = refiner.eval().to(runtime.device, runtime.precision)
        self.backbone = backbone.to(runtime.device)
        self.backbone.model.to(runtime.precision)
        self._last_references: list[Tensor] = []  # their images, then what `_encode` made of them

    def __call__(self, batch: Batch) -> Layers:
        runtime, share = self.runtime, batch.backend.xp.from_dlpack
        with runtime.guard():
            images = from_dlpack(batch.images)
            encoded, maps, presence, inside = self.find(images, batch)

        def redraw(rows: Array, logits: Array) -> Array:
            with runtime.guard():
                chosen, coarse = from_dlpack(rows), from_dlpack(logits)[:, None]
                new, inside[chosen] = runtime.in_slabs(
                    self._draw, images[chosen], encoded.patches[chosen], coarse
                )
                return share(new)

        embeddings = {
            "token": encoded.token,
            "attended_token": encoded.attended_token,
            "object_token": inside,
        }
        return Layers(
            share(maps),
            share(presence),
            {name: share(tokens) for name, tokens in embeddings.items()},
            patches=share(encoded.patches),
            objectness=share(encoded.objectness[:, 0]),
            redraw=redraw,
        )

    def find(self, images: Tensor, batch: Batch) -> tuple[Encoded, Tensor, Tensor, Tensor]:
        """What each image is alone, then its map, its presence and its object's mean token."""
        encoded = Encoded(*self._encode_batch(images, batch))
        patches, objectness = encoded.patches, encoded.objectness
        groups = Groups.of(batch, encoded.is_blank)
        scores, presence, peak = find_consensus(self._whitened(patches), objectness, groups)
        presence = presence[:, 0] * ~encoded.is_blank
        maps, inside = self.runtime.in_slabs(
            self._draw_common, images, patches, objectness, scores, peak
        )
        maps *= (2 * presence).clamp(max=1).square()[:, None, None]
        return encoded, maps, presence, inside

    def _encode(self, images: Tensor) -> Encoded:
        tokens = self.backbone(images)
        attended = weighted_mean(tokens.patches, tokens.attention[:, -1].mean(1))
        spans = images.amax(1).amax(1) - images.amin(1).amin(1)
        return Encoded(
            tokens.token,
            functional.normalize(attended),
            tokens.patches,
            self.head(tokens),
            spans.amax(1) < BLANK,
        )

    def _encode_batch(self, images: Tensor, batch: Batch) -> list[Tensor]:
        """The chunks of a huge group start with the same references: encode those once."""
        count, known = int(batch.references[0]), self._last_references
        if len(batch.sizes) > 1 or count == len(images):
            return self.runtime.in_slabs(self._encode, images)
        if not (known and torch.equal(known[0], images[:count])):
            known = [images[:count].clone(), *self.runtime.in_slabs(self._encode, images[:count])]
            self._last_references = known
        rest = self.runtime.in_slabs(self._encode, images[count:])
        return [torch.cat(pair) for pair in zip(known[1:], rest, strict=True)]

    def _whitened(self, patches: Tensor) -> Patches:
        return Patches(patches, self.head.mean, self.head.whitening)

    def _draw_common(self, images: Tensor, patches: Tensor, *evidence: Tensor) -> list[Tensor]:
        return self._draw(images, patches, *propagate(self._whitened(patches), *evidence))

    def _draw(
        self, images: Tensor, patches: Tensor, coarse: Tensor, ceiling: Tensor | None = None
    ) -> list[Tensor]:
        """The maps, and the mean tokens inside them."""
        logits = self.refiner(pixel_cues(images, coarse).to(self.runtime.precision)).float()
        if ceiling is not None:  # the refiner would complete an object that the group has split
            logits = torch.minimum(logits, resized(ceiling, logits.shape[-1]))
        maps = logits.sigmoid()
        return [maps[:, 0], functional.normalize(weighted_mean(patches, as_patches(maps, patches)))]

"""The layers in order: backbone, per-image head, group consensus, pixels."""

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from cosal_dask.kernels import Device
from cosal_dask.saliency.batch import Batch, Saliency
from cosal_dask.saliency.semantic.backbone import Backbone
from cosal_dask.saliency.semantic.consensus import (
    Groups,
    Patches,
    find_consensus,
    gate,
    weighted_mean,
)
from cosal_dask.saliency.semantic.files import REFINER_FILE, model_folder
from cosal_dask.saliency.semantic.head import as_grid, load_head
from cosal_dask.saliency.semantic.refiner import Refiner, pixel_cues
from cosal_dask.saliency.semantic.runtime import Runtime
from cosal_dask.settings import Settings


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

    def __call__(self, batch: Batch) -> Saliency:
        runtime, share = self.runtime, batch.backend.xp.from_dlpack
        with runtime.guard():
            images = torch.from_dlpack(batch.images)
            token, attended, patches, objectness = self._encode_batch(images, batch)
            groups = Groups(
                torch.as_tensor(batch.group, device=runtime.device),
                torch.as_tensor(batch.is_reference, device=runtime.device)[:, None].float(),
                len(batch.sizes),
            )
            whitened = Patches(patches, self.head.mean, self.head.whitening)
            match, presence = find_consensus(whitened, objectness, groups)
            maps, inside = runtime.in_slabs(self._draw, images, patches, gate(objectness, match))
            maps *= (2 * presence).clamp(max=1).square()[:, None, None]
            embeddings = {"token": token, "attended_token": attended, "object_token": inside}
            return Saliency(
                share(maps), share(presence), {name: share(x) for name, x in embeddings.items()}
            )

    def _encode(self, images: Tensor) -> list[Tensor]:
        tokens = self.backbone(images)
        attended = weighted_mean(tokens.patches, tokens.attention[:, -1].mean(1))
        return [tokens.token, functional.normalize(attended), tokens.patches, self.head(tokens)]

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

    def _draw(self, images: Tensor, patches: Tensor, coarse: Tensor) -> list[Tensor]:
        """The maps, and the mean tokens inside them."""
        cues = pixel_cues(images, coarse).to(self.runtime.precision)
        maps = self.refiner(cues).float().sigmoid()
        cover = functional.adaptive_avg_pool2d(maps, as_grid(patches).shape[-1]).flatten(1)
        return [maps[:, 0], functional.normalize(weighted_mean(patches, cover))]

"""The per-image layer: how much each place looks like an object, whatever the group."""

import math

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from cosal_dask.saliency.semantic.backbone import Backbone, Tokens
from cosal_dask.saliency.semantic.files import head_files

COARSE_SIDE = 64
WIDTH = 48
SAME_MODEL = 0.9999  # the cosine between signatures


def as_grid(patches: Tensor) -> Tensor:
    """From (n, p, c) to (n, c, side, side)."""
    side = math.isqrt(patches.shape[1])
    return patches.reshape(len(patches), side, side, -1).permute(0, 3, 1, 2)


def as_patches(planes: Tensor, patches: Tensor) -> Tensor:
    """The mean (n, p) of planes (n, 1, s, s) over each of `patches` (n, p, d)."""
    return functional.adaptive_avg_pool2d(planes, math.isqrt(patches.shape[1])).flatten(1)


def resized(planes: Tensor, side: int) -> Tensor:
    return functional.interpolate(planes, side, mode="bilinear")


def log_attention(attention: Tensor) -> Tensor:
    """Zero where attention is as it would be if spread evenly over the last axis."""
    return (attention / attention.mean(-1, keepdim=True).clamp(min=1e-12) + 0.05).log()


class FittedHead(nn.Module):
    """Logits for 4 x 4 cells of each patch, and the statistics of patches in everyday photos.

    It reads the middle layers. The last one would tie it to the classes it was fitted on.
    """

    signature: Tensor
    mean: Tensor
    whitening: Tensor

    def __init__(self, inputs: int, dimensions: int) -> None:
        super().__init__()
        self.embed = nn.Conv2d(inputs, WIDTH, 1)
        self.near = nn.Conv2d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH)
        self.mix = nn.Conv2d(3 * WIDTH, WIDTH, 1)
        self.spread = nn.Sequential(
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH), nn.Conv2d(WIDTH, WIDTH, 1)
        )
        self.cells = nn.Sequential(nn.Conv2d(WIDTH, 16, 1), nn.PixelShuffle(4))
        self.register_buffer("signature", torch.zeros(dimensions))
        self.register_buffer("mean", torch.zeros(dimensions))
        self.register_buffer("whitening", torch.eye(dimensions))

    @staticmethod
    def inputs(tokens: Tokens) -> Tensor:
        attention = log_attention(tokens.attention).flatten(1, 2).mT
        return as_grid(torch.cat([tokens.middle.float(), attention], -1))

    def logits(self, inputs: Tensor) -> Tensor:
        state = functional.gelu(self.embed(inputs))
        scene = state.mean((2, 3), keepdim=True).expand_as(state)
        state = state + functional.gelu(self.mix(torch.cat([state, self.near(state), scene], 1)))
        return resized(self.cells(state + functional.gelu(self.spread(state))), COARSE_SIDE)

    def forward(self, tokens: Tokens) -> Tensor:
        """(n, 1, COARSE_SIDE, COARSE_SIDE) logits."""
        return self.logits(self.inputs(tokens))


class AttentionHead(nn.Module):
    """For a backbone that has no fitted head: class attention, shared among like patches."""

    mean: Tensor
    whitening: Tensor

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dimensions))
        self.register_buffer("whitening", torch.eye(dimensions))

    def forward(self, tokens: Tokens) -> Tensor:
        attended = log_attention(tokens.attention[:, -1].mean(1))[..., None]
        halfway = tokens.middle.chunk(3, -1)[1].float()  # later layers smear objects outwards
        patches = functional.normalize(halfway - halfway.mean(1, True), dim=-1)
        shared = (patches @ patches.mT * 6).softmax(-1) @ attended
        edge = torch.lerp(shared.amin(1, True), shared.amax(1, True), 0.6)
        return resized(as_grid(6 * (shared - edge)), COARSE_SIDE)


def load_head(backbone: Backbone) -> FittedHead | AttentionHead:
    """A head that was fitted on this very backbone, if there is one."""
    signature = backbone.signature()
    for state in map(load_file, head_files(backbone.folder)):
        known = state["signature"].float()
        if known.shape == signature.shape and known @ signature / known.norm() > SAME_MODEL:
            head = FittedHead(state["embed.weight"].shape[1], len(signature))
            head.load_state_dict(state)
            return head
    return AttentionHead(len(signature))

"""The per-image layer: how much each patch looks like an object, whatever the group.

A head takes a backbone's `middle` on its grid, (n, g, g, 3 * d), and its `attention`. It gives
logits (n, g, g), and a `state` (n, g, g, STATE) from which the decoder later draws the shapes.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cosal_dask.saliency.semantic.architecture import STATE, Architecture

WIDTH = 48


def log_attention(attention: Tensor) -> Tensor:
    """Zero where attention is as it would be if spread evenly over the last axis."""
    return (attention / attention.mean(-1, keepdim=True).clamp(min=1e-12) + 0.05).log()


class FittedHead(nn.Module):
    """It reads the middle layers. The last one would tie it to the classes it was fitted on."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        channels = 3 * shape.width + shape.depth * shape.heads
        self.embed, self.state = nn.Linear(channels, WIDTH), nn.Linear(channels, STATE)
        self.near = nn.Conv2d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH)
        self.mix = nn.Conv2d(3 * WIDTH, WIDTH, 1)
        self.spread = nn.Sequential(
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH), nn.Conv2d(WIDTH, WIDTH, 1)
        )
        self.score = nn.Conv2d(WIDTH, 1, 1)

    @staticmethod
    def inputs(middle: Tensor, attention: Tensor) -> Tensor:
        logs = log_attention(attention).flatten(1, 2).mT.unflatten(1, middle.shape[1:3])
        return torch.cat([middle, logs.to(middle.dtype)], -1)

    def logits(self, inputs: Tensor) -> Tensor:
        planes = functional.gelu(self.embed(inputs)).movedim(3, 1)
        scene = planes.mean((2, 3), keepdim=True).expand_as(planes)
        planes = planes + functional.gelu(
            self.mix(torch.cat([planes, self.near(planes), scene], 1))
        )
        scores: Tensor = self.score(planes + functional.gelu(self.spread(planes)))
        return scores[:, 0].float()

    def forward(self, middle: Tensor, attention: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self.inputs(middle, attention)
        return self.logits(inputs), self.state(inputs)


class AttentionHead(nn.Module):
    """For a backbone that has no fitted head: class attention, shared among like patches."""

    def forward(self, middle: Tensor, attention: Tensor) -> tuple[Tensor, Tensor]:
        attended = log_attention(attention[:, -1].mean(1))[..., None]
        halfway = middle.flatten(1, 2).chunk(3, -1)[1].float()  # later layers smear objects
        patches = functional.normalize(halfway - halfway.mean(1, True), dim=-1)
        shared = (patches @ patches.mT * 6).softmax(-1) @ attended
        edge = torch.lerp(shared.amin(1, True), shared.amax(1, True), 0.6)
        logits = (6 * (shared - edge)).unflatten(1, middle.shape[1:3])
        return logits[..., 0], logits  # there is no decoder to read a state

"""The decoder: from the group's evidence for each patch to the shape of the common object."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cosal_dask.saliency.semantic.architecture import EVIDENCE, STATE

DEPTH = 3
HEAD = 32  # the width of each of two heads of attention
FINE = 32  # the width at twice the grid
SHARPNESS = 8  # of the affinity between two patches, in their cosine


def normed(values: Tensor) -> Tensor:
    return functional.layer_norm(values, (values.shape[-1],))


def doubled(values: Tensor) -> Tensor:
    """(n, g, g, 4 * c) to (n, 2 * g, 2 * g, c)."""
    cells: Tensor = values.unflatten(3, (2, 2, -1))
    return cells.transpose(2, 3).flatten(3, 4).flatten(1, 2)


class Neighbours(nn.Conv2d):
    """Adds what is around each place, channel by channel. Channels come last."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3, padding=1, groups=width)

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input.movedim(3, 1)).movedim(1, 3)


class Block(nn.Module):
    """One head starts from the backbone's own affinities, so evidence spreads over an object."""

    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.mix = nn.Linear(STATE, 6 * HEAD), nn.Linear(2 * HEAD, STATE)
        self.near = Neighbours(STATE)
        self.expand, self.contract = nn.Linear(STATE, 2 * STATE), nn.Linear(2 * STATE, STATE)

    def forward(self, state: Tensor, affinity: Tensor) -> Tensor:
        parts = self.qkv(normed(state)).flatten(1, 2).chunk(6, -1)
        guided = (parts[0] * HEAD**-0.5 @ parts[1].mT + affinity).softmax(-1) @ parts[2]
        free = (parts[3] * HEAD**-0.5 @ parts[4].mT).softmax(-1) @ parts[5]
        state = state + self.mix(torch.cat([guided, free], -1)).unflatten(1, state.shape[1:3])
        hidden = functional.gelu(self.expand(normed(self.near(state))))
        return torch.as_tensor(state + self.contract(hidden))


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(EVIDENCE, STATE)
        self.blocks = nn.ModuleList(Block() for _ in range(DEPTH))
        self.to_fine = nn.Linear(STATE, 4 * FINE)
        self.at_fine = nn.Sequential(Neighbours(FINE), nn.GELU(), nn.Linear(FINE, FINE), nn.GELU())
        self.cells = nn.Linear(FINE, 4)

    def forward(self, state: Tensor, evidence: Tensor, looks: Tensor) -> Tensor:
        """Logits (n, 4 * g, 4 * g). All three are (n, g, g, c); a guess leads the evidence."""
        dtype = self.embed.weight.dtype
        tokens = looks.flatten(1, 2).to(dtype)
        affinity = (SHARPNESS * tokens) @ tokens.mT
        state = state.to(dtype) / 2 + self.embed(evidence.to(dtype) / 2)
        for block in self.blocks:
            state = block(state, affinity)
        cells = doubled(self.cells(self.at_fine(doubled(self.to_fine(normed(state))))))
        prior = functional.interpolate(evidence[:, None, ..., 0], scale_factor=4, mode="bilinear")
        return 4 * cells[..., 0].float() + prior[:, 0] / 2

"""The frozen vision transformer. Like patches merge on the way, which saves a third of its cost.

The merging follows Bolya et al., "Token Merging: Your ViT But Faster" (2023). The weights come from
`checkpoint.py`, which has folded every scale and shift into the linear layers.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cosal_dask.saliency.semantic.architecture import Architecture

# In the block at so many twelfths of the depth, the patches merge to so many 32nds of their number.
MERGES = {3: 24, 5: 17}


class Tokens(NamedTuple):
    token: Tensor  # (n, d) the class token, of unit length
    patches: Tensor  # (n, p, d) the last layer, of unit length
    middle: Tensor  # (n, g, g, 3 * d) the layers at one, two and three quarters of the depth
    attention: Tensor  # (n, layers, heads, p) from the class token to each patch


def rows_of(values: Tensor, rows: Tensor) -> Tensor:
    """`values[i, rows[i]]` for values (n, m, d) and rows (n, k)."""
    starts = torch.arange(values.shape[0], device=rows.device)[:, None] * values.shape[1]
    return functional.embedding(rows + starts, values.flatten(0, 1))


class Merged(NamedTuple):
    """How the patches of each image are spread over the tokens that remain."""

    token_of: Tensor  # (n, p)
    sizes: Tensor  # (n, m) the number of patches in each token

    def merge(
        self, tokens: Tensor, unit: Tensor, attention: Tensor, movable: Tensor, count: int
    ) -> tuple[Tensor, "Merged"]:
        """Keep `count` tokens. Those that go are `movable`, like another, and get little notice."""
        distances = 1 - unit @ unit.mT / unit.shape[-1]
        importance = (attention / attention.mean(1, True) + 0.2).sqrt() * self.sizes**0.3
        costs = (distances + 4 * movable).amin(2).clamp(min=1e-4) * importance + 100 * (1 - movable)
        kept = costs.topk(count).indices.sort().values
        target = rows_of(distances, kept).argmin(1)
        order = torch.arange(count, device=tokens.device)
        # Copies of one token are equally near, and each kept one must still hold itself.
        members = (target[:, None] == order[:, None]) | (
            kept[..., None] == torch.arange(tokens.shape[1], device=tokens.device)
        )
        weights = members * self.sizes[:, None]
        sizes = weights.sum(2)
        merged = (weights / sizes[..., None]).to(tokens.dtype) @ tokens
        return merged, Merged(target.gather(1, self.token_of), sizes)


class Block(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.heads, self.gated = shape.heads, shape.gated
        self.qkv = nn.Linear(shape.width, 3 * shape.width)
        self.mix = nn.Linear(shape.width, shape.width)
        self.expand = nn.Linear(shape.width, shape.hidden * (1 + shape.gated))
        self.contract = nn.Linear(shape.hidden, shape.width)

    def attend(self, normed: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        """The update, and the class token's attention (n, heads, m). The queries come scaled."""
        parts = self.qkv(normed).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query, key, value = parts[0], parts[1], parts[2]
        mixed = functional.scaled_dot_product_attention(query, key, value, bias, scale=1)
        row = (query[:, :, :1] @ key.mT)[:, :, 0].float().softmax(-1)
        return self.mix(mixed.transpose(1, 2).flatten(2)), row

    def perceive(self, normed: Tensor) -> Tensor:
        hidden = self.expand(normed)
        if self.gated:
            gate, hidden = hidden.chunk(2, -1)
            return torch.as_tensor(self.contract(functional.silu(gate) * hidden))
        return torch.as_tensor(self.contract(functional.gelu(hidden, approximate="tanh")))


class Backbone(nn.Module):
    def __init__(self, shape: Architecture, merges: dict[int, int] = MERGES) -> None:
        super().__init__()
        self.shape = shape
        self.merges = {shape.depth * twelfth // 12: share for twelfth, share in merges.items()}
        self.embed = nn.Linear(3 * shape.patch**2, shape.width)
        self.leading = nn.Parameter(torch.empty(1, 1 + shape.registers, shape.width))
        self.positions = nn.Parameter(torch.empty(1, shape.width, *2 * [shape.trained_grid]))
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.depth))
        self.final = nn.Linear(shape.width, shape.width)

    def forward(self, images: Tensor) -> Tokens:
        """From RGB bytes (n, side, side, 3)."""
        shape, first = self.shape, 1 + self.shape.registers
        grid = images.shape[1] // shape.patch
        patches = self._embedded(images, grid)
        state = torch.cat([self.leading.expand(images.shape[0], -1, -1), patches], 1)
        places = torch.arange(grid * grid, device=images.device)
        line = torch.arange(grid, device=images.device)
        movable = (line[:, None] + line).flatten() % 2  # a chequerboard, then every other token
        token_of = places.expand(images.shape[0], -1)
        merged = Merged(token_of, torch.ones_like(token_of).float())
        depths = [max(shape.depth * quarter // 4, 1) for quarter in (1, 2, 3)]
        middle, rows, bias = [], [], None
        for number, block in enumerate(self.blocks):
            assert isinstance(block, Block)
            update, row = block.attend(self._normed(state), bias)
            state, row = state + update, row[..., first:]
            rows.append(rows_of(row.mT, merged.token_of).mT)
            if number in self.merges:
                tokens, count = state[:, first:], grid * grid * self.merges[number] // 32
                unit = self._normed(tokens).float()
                tokens, merged = merged.merge(tokens, unit, row.mean(1), movable.float(), count)
                state, movable = torch.cat([state[:, :first], tokens], 1), places[:count] % 2
                # A token draws attention by the root of its size: by all of it, maps are worse.
                bias = functional.pad(merged.sizes.log() / 2, (first, 0))[:, None, None]
                bias = bias.to(state.dtype)
            state = state + block.perceive(self._normed(state))
            for _ in range(depths.count(number + 1)):
                middle.append(rows_of(self._normed(state[:, first:]), merged.token_of))
        last = functional.normalize(self.final(self._normed(state)).float(), dim=-1)
        patches = rows_of(last[:, first:], merged.token_of)
        on_grid = torch.cat(middle, -1).unflatten(1, (grid, grid))
        return Tokens(last[:, 0], patches, on_grid, torch.stack(rows, 1))

    def _embedded(self, images: Tensor, grid: int) -> Tensor:
        patch, pixels = self.shape.patch, images.to(self.leading.dtype)
        if images.shape[1] % patch:
            planes = functional.interpolate(pixels.movedim(3, 1), grid * patch, mode="bilinear")
            pixels = planes.movedim(1, 3)
        cells = pixels.reshape(-1, grid, patch, grid, 3 * patch).transpose(2, 3)
        # Of the supported models, those with registers were trained with antialiasing.
        positions = functional.interpolate(
            self.positions.float(), (grid, grid), mode="bicubic", antialias=self.shape.registers > 0
        )
        embedded: Tensor = self.embed(cells.flatten(3).flatten(1, 2) / 255)
        return embedded + positions.flatten(2).mT.to(embedded.dtype)

    def _normed(self, state: Tensor) -> Tensor:
        return functional.rms_norm(state, (self.shape.width,), eps=self.shape.epsilon)

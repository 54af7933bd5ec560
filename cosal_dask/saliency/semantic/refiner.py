"""The pixel layer: moves a coarse map's edges onto the picture's. It suits any backbone."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cosal_dask.saliency.semantic.head import resized

LEVELS = 12  # of each colour channel, in the histograms
LOGIT_LIMIT = 6
CUES = 9


def colour_odds(images: Tensor, sides: Tensor) -> Tensor:
    """Per pixel, the log-odds of its colour, given (n, 2, h, w) object and background weights."""
    red, green, blue = (images.short() * LEVELS >> 8).flatten(1, 2).unbind(-1)
    bins = ((red * LEVELS + green) * LEVELS + blue).long()[:, None]
    counts = sides.new_zeros(len(images), 2, LEVELS**3)
    counts.scatter_add_(2, bins.expand(-1, 2, -1), sides.flatten(2))
    levels = torch.arange(LEVELS, device=images.device)
    blur = (-2.0 * (levels[:, None] - levels) ** 2).exp()
    counts = counts.unflatten(2, (LEVELS,) * 3)
    counts = torch.einsum("nsrgb,ri,gj,bk->nsijk", counts, blur, blur, blur).flatten(2)
    likelihood = (counts / counts.sum(2, keepdim=True) + 1e-4).log()
    return (likelihood[:, :1] - likelihood[:, 1:]).gather(2, bins).view_as(sides[:, :1])


def box(planes: Tensor, size: int) -> Tensor:
    return functional.avg_pool2d(planes, size, 1, size // 2)


def local_contrasts(colours: Tensor, sides: Tensor) -> list[Tensor]:
    """At two scales: is a pixel nearer the local object or background mean, and how near?"""
    weights = functional.avg_pool2d(sides, 2).square()[:, :, None] + 1e-5
    small = functional.avg_pool2d(colours, 2)[:, None]
    sums = functional.avg_pool2d(torch.cat([small * weights, weights], 2).flatten(1, 2), 4)
    wide = box(box(sums, 5), 5)
    cues = []
    for local in (box(sums, 3) + 0.05 * wide, wide + 0.02 * sums.mean((2, 3), keepdim=True)):
        by_side = local.unflatten(1, (2, 4))
        means = resized((by_side[:, :, :3] / by_side[:, :, 3:]).flatten(1, 2), colours.shape[-1])
        squares = means.unflatten(1, (2, 3)).sub_(colours[:, None]).square_()
        to_object, to_background = squares.sum(2).add_(1e-2).log_().split(1, 1)
        cues += [(to_background - to_object) / 2, (to_background + to_object) / 4 + 1]
    return cues


def pixel_cues(images: Tensor, coarse: Tensor) -> Tensor:
    """(n, CUES, side, side), from RGB bytes and logits: the logits, colours, then contrasts."""
    logits = resized(coarse.clamp(-LOGIT_LIMIT, LOGIT_LIMIT), images.shape[1])
    red, green, blue = images.permute(3, 0, 1, 2).contiguous() / 85
    grey = 0.3 * red + 0.59 * green + 0.11 * blue - 1.35
    colours = torch.stack([grey, red - green, (red + green) / 2 - blue], 1)
    sides = torch.cat([logits, -logits], 1).sigmoid_().square_()
    odds = colour_odds(images, sides)
    return torch.cat([logits / 3, colours, odds / 3, *local_contrasts(colours, sides)], 1)


def block(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 2 + stride, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Refiner(nn.Module):
    """A small U-Net that says, place by place, how far to trust each full-size cue."""

    def __init__(self) -> None:
        super().__init__()
        self.to_half = block(CUES, 16, stride=2)
        self.to_quarter = block(16, 24, stride=2)
        self.at_eighth = nn.Sequential(block(24, 32, stride=2), block(32, 32), nn.Conv2d(32, 24, 1))
        self.at_quarter = nn.Sequential(block(24, 24), nn.Conv2d(24, 16, 1))
        self.at_half = block(16, 16)
        self.trust = nn.Conv2d(16, CUES + 1, 1)

    def forward(self, cues: Tensor) -> Tensor:
        """(n, 1, side, side) logits from `pixel_cues`."""
        half = self.to_half(cues.contiguous(memory_format=torch.channels_last))
        quarter = self.to_quarter(half)
        quarter = quarter + resized(self.at_eighth(quarter), quarter.shape[-1])
        half = half + resized(self.at_quarter(quarter), half.shape[-1])
        trust = resized(self.trust(self.at_half(half)).contiguous(), cues.shape[-1])
        return 3 * cues[:, :1] + trust[:, CUES:] + (trust[:, :CUES] * cues).sum(1, keepdim=True)

"""The pixel layer: moves a coarse map's edges onto the picture's. It suits any backbone."""

import torch
from torch import Tensor, nn
from torch.nn import functional

CUES = 8  # a CPU convolves channels eight at a time
TRUSTED = 4  # the leading cues, which speak for or against the object


def resized(planes: Tensor, side: int) -> Tensor:
    return functional.interpolate(planes, (side, side), mode="bilinear")


def box(planes: Tensor, size: int) -> Tensor:
    return functional.avg_pool2d(planes, size, 1, size // 2)


def local_distances(colours: Tensor, logits: Tensor) -> list[Tensor]:
    """At two scales: the log distances from each pixel to the local object and background."""
    coarse = functional.avg_pool2d(logits, 2)
    weights = torch.cat([coarse, -coarse], 1).sigmoid().square().square()[:, :, None] + 1e-5
    small = functional.avg_pool2d(colours, 2)[:, None]
    sums = functional.avg_pool2d(torch.cat([small * weights, weights], 2).flatten(1, 2), 4)
    wide = box(box(sums, 5), 5)
    distances = []
    for local in (box(sums, 3) + 0.05 * wide, wide + 0.02 * sums.mean((2, 3), keepdim=True)):
        by_side = local.unflatten(1, (2, 4))
        means = resized((by_side[:, :, :3] / by_side[:, :, 3:]).flatten(1, 2), colours.shape[-1])
        for mean in (means[:, :3], means[:, 3:]):
            squares = (mean - colours).square()
            distances.append((squares[:, :1] + squares[:, 1:2] + squares[:, 2:] + 1e-2).log())
    return distances


def pixel_cues(images: Tensor, logits: Tensor, odds: Tensor) -> Tensor:
    """(n, CUES, side, side): four that speak for the object, how odd the colour is, and itself."""
    logits, planes = logits[:, None], images.movedim(3, 1) / 85
    red, green, blue = planes[:, :1], planes[:, 1:2], planes[:, 2:]
    grey = 0.3 * red + 0.59 * green + 0.11 * blue - 1.35
    colours = torch.cat([grey, red - green, (red + green) / 2 - blue], 1)
    near_object, near_ground, far_object, far_ground = local_distances(colours, logits)
    contrasts = (near_ground - near_object) / 2, (far_ground - far_object) / 2
    oddness = (near_ground + near_object) / 4 + 1
    return torch.cat([logits / 3, odds[:, None] / 3, *contrasts, oddness, colours], 1)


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
        self.at_half = block(16, 8)
        self.trust = nn.Conv2d(8, TRUSTED + 1, 1)

    def forward(self, images: Tensor, logits: Tensor, odds: Tensor) -> Tensor:
        """Better logits (n, side, side), from RGB bytes, coarse logits and each colour's odds."""
        cues = pixel_cues(images, logits, odds)
        return self.logits(cues.to(self.trust.weight.dtype))[:, 0].float()

    def logits(self, cues: Tensor) -> Tensor:
        half = self.to_half(cues)
        quarter = self.to_quarter(half)
        quarter = quarter + resized(self.at_eighth(quarter), quarter.shape[-1])
        half = half + resized(self.at_quarter(quarter), half.shape[-1])
        trust = resized(self.trust(self.at_half(half)), cues.shape[-1])
        votes = (trust[:, i : i + 1] * cues[:, i : i + 1] for i in range(TRUSTED))
        return sum(votes, 3 * cues[:, :1] + trust[:, TRUSTED:])

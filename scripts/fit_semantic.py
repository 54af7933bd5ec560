#!/usr/bin/env python3
"""Fit the weights of `--method semantic` on salient-object photos.

    fit_semantic.py PASCAL_S [--model NAME_OR_FOLDER] [--cache FILE]

PASCAL_S holds images/<any>/<name>.jpg and masks/<any>/<name>.png. Never give it a set that you
will score. The head for a named model goes into the package, and that for a folder into the
folder. The refiner serves all models, and is refitted with the default one.
"""

import argparse
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from semantic_samples import make_samples, read_photos
from torch.nn import functional
from tqdm import tqdm, trange

from cosal_dask.saliency.semantic.backbone import Backbone
from cosal_dask.saliency.semantic.files import HEADS, OWN_HEAD, REFINER_FILE, model_folder
from cosal_dask.saliency.semantic.head import COARSE_SIDE, FittedHead, as_patches, resized
from cosal_dask.saliency.semantic.refiner import Refiner, pixel_cues
from cosal_dask.settings import Settings

RIDGE = 0.003  # keeps whitening from blowing up directions that photos hardly use
CROP = 80
HEAD_STEPS = 1500
REFINER_STEPS = 8000


def encode(backbone, images):
    inputs, patches = [], []
    for some in tqdm(images.split(4), "backbone"):
        tokens = backbone(some)
        inputs.append(FittedHead.inputs(tokens).permute(0, 2, 3, 1).half())
        patches.append(tokens.patches.half())
    return {"inputs": torch.cat(inputs), "patches": torch.cat(patches)}


def soft_iou(logits, truth):
    guess = logits.sigmoid()
    both = (guess * truth).mean((1, 2, 3))
    return (both + 1e-3) / ((guess + truth).mean((1, 2, 3)) - both + 1e-3)


def train(model, predict, steps, rate, decay):
    """`predict()` returns the logits and the truth for a fresh random batch."""
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=decay)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps, pct_start=0.1)
    for _ in trange(steps, desc=type(model).__name__):
        logits, truth = predict()
        entropy = functional.binary_cross_entropy_with_logits(logits, truth)
        optimiser.zero_grad()
        (entropy - soft_iou(logits, truth).mean()).backward()
        optimiser.step()
        schedule.step()
    return model.requires_grad_(False).eval()


def fit_head(inputs, truth, dimensions):
    head = FittedHead(inputs.shape[1], dimensions)

    def predict():
        chosen = torch.randint(len(inputs), (8,))
        return head.logits(functional.dropout2d(inputs[chosen].float(), 0.2)), truth[chosen]

    return train(head, predict, HEAD_STEPS, rate=4e-3, decay=0.1)


def fit_whitening(head, patches, masks):
    """The spread of objects is left out, or common ones, such as people, would be played down."""
    backgrounds = patches[as_patches(masks, patches) < 0.05].float()
    variances, axes = torch.linalg.eigh(torch.cov(backgrounds.T))
    head.mean = patches.float().mean((0, 1))
    head.whitening = axes * (variances / variances.sum() + RIDGE).rsqrt()


def spoilt_maps(head, inputs):
    """The head knows these pictures too well: make its maps as bad as on unseen ones."""
    logits = torch.cat([head.logits(functional.dropout2d(x.float(), 0.3)) for x in inputs.split(8)])
    drift = resized(torch.randn(len(logits), 1, 6, 6), COARSE_SIDE)
    return logits * (0.5 + 0.6 * torch.rand(len(logits), 1, 1, 1)) + 0.7 * drift


def fit_refiner(images, masks, coarse):
    slabs = zip(images.split(4), coarse.split(4), strict=True)
    cues = torch.cat([pixel_cues(*slab).half() for slab in slabs])
    cover = functional.avg_pool2d(masks, 8)
    mistakes = (cover - functional.adaptive_avg_pool2d(coarse.sigmoid(), cover.shape[-1])).abs()
    interest = (cover * (1 - cover) + 0.1 * mistakes).flatten(1)
    refiner = Refiner().to(memory_format=torch.channels_last)
    torch.nn.init.zeros_(refiner.trust.weight)

    def crop(index):
        cell = torch.stack(torch.unravel_index(interest[index].multinomial(1)[0], cover.shape[2:]))
        corner = cell * 8 - CROP // 2 + torch.randint(-16, 24, (2,))
        top, left = corner.clamp(0, masks.shape[-1] - CROP)
        window = (index, slice(None), slice(top, top + CROP), slice(left, left + CROP))
        both = torch.cat([cues[window], masks[window]])
        both[2:4] *= torch.randint(2, (2, 1, 1)) * 2 - 1  # opposite hues
        return both.rot90(int(torch.randint(4, ())), (1, 2))

    def predict():
        crops = torch.stack([crop(index) for index in torch.randint(len(cues), (12,))])
        return refiner(crops[:, :-1]), crops[:, -1:]

    return train(refiner, predict, REFINER_STEPS, rate=6e-3, decay=0.02)


def save(model, path):
    save_file({name: x.half().contiguous() for name, x in model.state_dict().items()}, path)
    path.chmod(0o644)  # workers may run as another user


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--model", default=Settings().model)
    parser.add_argument("--cache", type=Path, help="keeps the backbone's output between runs")
    args = parser.parse_args()
    torch.manual_seed(0)

    photos = read_photos(args.photos)
    samples = torch.from_numpy(make_samples(photos))
    images, masks = samples[..., :3], samples[:, None, ..., 3] / 255
    backbone = Backbone(model_folder(args.model))
    if args.cache and args.cache.exists():
        encoded = load_file(args.cache)
    else:
        encoded = encode(backbone, images)
        if args.cache:
            save_file(encoded, args.cache)

    inputs = encoded["inputs"].permute(0, 3, 1, 2)
    truth = functional.adaptive_avg_pool2d(masks, COARSE_SIDE)
    head = fit_head(inputs, truth, encoded["patches"].shape[-1])
    head.signature = backbone.signature()
    fit_whitening(head, encoded["patches"][: len(photos)], masks[: len(photos)])
    given = Path(args.model).expanduser()
    save(head, given / OWN_HEAD if given.is_dir() else HEADS / f"{given.name}.safetensors")
    if args.model != Settings().model:
        return

    coarse = spoilt_maps(head, inputs)
    found = soft_iou(coarse, truth) > 0.3  # edges cannot be learnt from the wrong object
    refiner = fit_refiner(images[found], masks[found], coarse[found])
    save(refiner, REFINER_FILE)


if __name__ == "__main__":
    main()

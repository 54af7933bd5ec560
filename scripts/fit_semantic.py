#!/usr/bin/env python3
"""Fit the weights of `--method semantic` on salient-object photos.

    fit_semantic.py SET [SET ...] [--model NAME_OR_FOLDER] [--refiner] [--cache FILE]

Each SET holds images/<any>/<name>.<ext> and masks/<any>/<name>.png. Never give it a set that you
will score. The head for a named model goes into the package, and that for a folder into the
folder. The refiner serves all models. The first SET, which should show everyday scenes, also
says what backgrounds look like.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from semantic_samples import SIDE, make_samples, read_photos
from torch.nn import functional
from tqdm import tqdm, trange

from cosal_dask.kernels import load_backend
from cosal_dask.saliency.registry import DEFAULT_MODEL
from cosal_dask.saliency.semantic.checkpoint import turned_head
from cosal_dask.saliency.semantic.colours import refiner_inputs
from cosal_dask.saliency.semantic.model import HEADS, OWN_HEAD, REFINER_FILE, open_model
from cosal_dask.saliency.semantic.networks.head import CELLS, FittedHead
from cosal_dask.saliency.semantic.networks.refiner import Refiner, pixel_cues, resized
from cosal_dask.saliency.semantic.runtime import Runtime

RIDGE = 0.003  # keeps whitening from blowing up directions that photos hardly use
CROP = 80
HEAD_ROUNDS = 10  # over the samples
REFINER_STEPS = 14000
REFINER_SAMPLES = 3000


def encode(model, images):
    """Through the runtime that jobs use, so that the head learns from what it will be given."""
    runtime = Runtime(model, load_backend("cpu"), SIDE, torch.get_num_threads())
    backbone = runtime.load("backbone")
    with tqdm(total=len(images), desc="backbone") as bar:

        def one(image):
            _, patches, *layers = backbone(np.ascontiguousarray(image))
            bar.update()
            inputs = FittedHead.inputs(*map(torch.from_numpy, layers))
            return inputs.half().numpy(), patches.astype(np.float16)

        return [torch.from_numpy(array) for array in runtime.in_slabs(one, images.numpy())]


def dropped(inputs, share):
    """With a random share of each image's channels set to zero."""
    return inputs.float() * functional.dropout(
        torch.ones(len(inputs), 1, 1, inputs.shape[3]), share
    )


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


def fit_head(inputs, truth, architecture):
    head = FittedHead(architecture)

    def predict():
        chosen = torch.randint(len(inputs), (8,))
        return head.logits(dropped(inputs[chosen], 0.2))[:, None], truth[chosen]

    return train(head, predict, HEAD_ROUNDS * len(inputs) // 8, rate=4e-3, decay=0.1)


def background_statistics(patches, masks):
    """The spread of objects is left out, or common ones, such as people, would be played down."""
    cover = functional.adaptive_avg_pool2d(masks, int(patches.shape[1] ** 0.5)).flatten(1)
    variances, axes = torch.linalg.eigh(torch.cov(patches[cover < 0.05].float().T))
    whitening = axes * (variances / variances.sum() + RIDGE).rsqrt()
    return {"mean": patches.float().mean((0, 1)).numpy(), "whitening": whitening.numpy()}


def spoilt_maps(head, inputs):
    """The head knows these pictures too well: make its maps as bad as on unseen ones."""
    logits = torch.cat([head.logits(dropped(some, 0.3)) for some in inputs.split(8)])[:, None]
    drift = resized(torch.randn(len(logits), 1, 6, 6), logits.shape[-1])
    return logits * (0.5 + 0.6 * torch.rand(len(logits), 1, 1, 1)) + 0.7 * drift


def cues_of(images, coarse):
    arrays = refiner_inputs(load_backend("cpu"), images.numpy(), coarse[:, 0].numpy())
    return pixel_cues(*map(torch.from_numpy, arrays)).half()


def fit_refiner(images, masks, coarse):
    slabs = zip(images.split(4), coarse.split(4), strict=True)
    cues = torch.cat([cues_of(*slab) for slab in slabs])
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
        both[6:8] *= torch.randint(2, (2, 1, 1)) * 2 - 1  # opposite hues
        return both.rot90(int(torch.randint(4, ())), (1, 2))

    def predict():
        crops = torch.stack([crop(index) for index in torch.randint(len(cues), (12,))])
        return refiner.logits(crops[:, :-1]), crops[:, -1:]

    return train(refiner, predict, REFINER_STEPS, rate=6e-3, decay=0.02)


def weights_of(module):
    return {name: tensor.numpy() for name, tensor in module.state_dict().items()}


def save(weights, path):
    save_file({name: np.ascontiguousarray(x, np.float16) for name, x in weights.items()}, path)
    path.chmod(0o644)  # workers may run as another user


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--refiner", action="store_true", help="refit the refiner as well")
    parser.add_argument("--cache", type=Path, help="keeps the backbone's output between runs")
    args = parser.parse_args()
    torch.manual_seed(0)

    sets = list(map(read_photos, args.sets))
    samples, photos = torch.from_numpy(np.concatenate(list(map(make_samples, sets)))), len(sets[0])
    images, masks = samples[..., :3], samples[:, None, ..., 3] / 255
    model = open_model(args.model)
    if args.cache and args.cache.exists():
        inputs, patches = torch.load(args.cache)
    else:
        inputs, patches = encode(model, images)
        if args.cache:
            torch.save([inputs, patches], args.cache)

    truth = functional.adaptive_avg_pool2d(masks, CELLS * inputs.shape[1])
    head = fit_head(inputs, truth, model.architecture)
    weights = turned_head(weights_of(head), model.architecture.width, back=True)
    weights |= background_statistics(patches[:photos], masks[:photos])
    given = Path(args.model).expanduser()
    path = given / OWN_HEAD if given.is_dir() else HEADS / f"{given.name}.safetensors"
    save(weights | {"signature": model.signature}, path)
    if not args.refiner:
        return

    chosen = torch.randperm(len(inputs))[:REFINER_SAMPLES]
    coarse = spoilt_maps(head, inputs[chosen])
    found = soft_iou(coarse, truth[chosen]) > 0.3  # edges cannot be learnt from the wrong object
    refiner = fit_refiner(images[chosen[found]], masks[chosen[found]], coarse[found])
    save(weights_of(refiner), REFINER_FILE)


if __name__ == "__main__":
    main()

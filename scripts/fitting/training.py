"""Fitting the head, the decoder and the refiner."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from tqdm import tqdm, trange

from cosal_dask.saliency.semantic.colours import refiner_inputs
from cosal_dask.saliency.semantic.everyday import BRIEF
from cosal_dask.saliency.semantic.networks.decoder import Decoder
from cosal_dask.saliency.semantic.networks.head import FittedHead
from cosal_dask.saliency.semantic.networks.refiner import Refiner, pixel_cues, resized
from fitting.features import INPUT_SCALE, PATCH_SCALE
from fitting.groups import CPU, truth_of
from fitting.photos import SIDE

BATCH = 8
CROP, CROPS = 88, 10  # for the refiner


def dropped(features, pictures, share):
    """The head's inputs, with a random share of each picture's channels set to zero."""
    inputs = torch.from_numpy(features.inputs[pictures])
    kept = functional.dropout(torch.ones(len(inputs), 1, 1, inputs.shape[3]), share)
    return inputs * (kept / INPUT_SCALE)


def soft_iou(logits, truth):
    guess, truth = logits.sigmoid().flatten(1), truth.flatten(1)
    both = (guess * truth).mean(1)
    return (both + 1e-3) / ((guess + truth).mean(1) - both + 1e-3)


def train(name, model, predict, steps, rate, decay):
    """`predict()` returns the logits and the truth for a fresh random batch."""
    optimiser = torch.optim.AdamW(
        model.requires_grad_().parameters(), weight_decay=decay, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps, pct_start=0.1)
    for _ in trange(steps, desc=name, mininterval=10):
        logits, truth = predict()
        entropy = functional.binary_cross_entropy_with_logits(logits, truth)
        optimiser.zero_grad()
        (entropy - soft_iou(logits, truth).mean()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        schedule.step()
    return model.requires_grad_(False).eval()


def fit_head(features, cover, pictures, architecture, steps):
    head, rng = FittedHead(architecture), np.random.default_rng(0)

    def predict():
        chosen = rng.choice(pictures, BATCH)
        truth = torch.from_numpy(cover[chosen]).float().sum(1).clamp(0, 1)
        return head.logits(dropped(features, chosen, 0.25)).flatten(1), truth

    return train("head", head, predict, steps, rate=4e-3, decay=0.1)


def decoded(features, everyday, head, decoder, examples, rows, dropout):
    pictures, grid = examples.pictures[rows], features.inputs.shape[1:3]
    tokens = features.patches[pictures] / np.float32(PATCH_SCALE) - everyday.mean
    looks = functional.normalize(torch.from_numpy(tokens @ everyday.whitening[:, :BRIEF]), dim=-1)
    told = torch.from_numpy(examples.evidence[rows]).float()
    state = head.state(dropped(features, pictures, dropout))
    return decoder(state, told.unflatten(1, grid), looks.unflatten(1, grid))


def truths(features, examples, rows, side):
    pairs = zip(examples.pictures[rows], examples.targets[rows], strict=True)
    return torch.from_numpy(np.stack([truth_of(features.pictures[n], t, side) for n, t in pairs]))


def fit_decoder(features, everyday, head, examples, steps):
    """Also fits the part of the head that gives the decoder its state."""
    decoder, odds = Decoder(), np.bincount(examples.pictures)[examples.pictures] ** -0.7
    nn.init.zeros_(decoder.cells.weight)
    batches = iter(np.random.default_rng(0).choice(len(odds), (steps, BATCH), p=odds / odds.sum()))

    def predict():
        logits = decoded(features, everyday, head, decoder, examples, rows := next(batches), 0.2)
        return logits, truths(features, examples, rows, logits.shape[1])

    train("decoder", nn.ModuleList([decoder, head.state]), predict, steps, rate=2e-3, decay=0.1)
    return decoder


def spoilt(logits):
    """Less sure, and with edges that are a little off."""
    drift = resized(torch.randn(len(logits), 1, 6, 6), logits.shape[-1])[:, 0]
    return logits * (0.4 + 0.6 * torch.rand(len(logits), 1, 1)) + 0.7 * drift


def fit_refiner(features, examples, rows, coarse_of, steps):
    """On crops around edges and mistakes. `coarse_of(rows)` gives the decoder's logits."""
    samples, interests, rng = [], [], np.random.default_rng(0)
    for some in tqdm(np.array_split(rows, len(rows) // 4), "cues"):
        coarse, truth = spoilt(coarse_of(some)), truths(features, examples, some, SIDE)[:, None]
        images = np.ascontiguousarray(features.pictures[examples.pictures[some], ..., :3])
        cues = pixel_cues(*map(torch.from_numpy, refiner_inputs(CPU, images, coarse.numpy())))
        cover, guess = (functional.avg_pool2d(p, 8) for p in (truth, (3 * cues[:, :1]).sigmoid()))
        found = soft_iou(3 * cues[:, :1], truth) > 0.35  # no edge is learnt from the wrong object
        samples += list(torch.cat([cues, truth], 1)[found].half().numpy())
        interest = cover * (1 - cover) + 0.1 * (cover - guess).abs()
        interests += list(interest[found].flatten(1).cumsum(1).numpy())
    refiner = Refiner().to(memory_format=torch.channels_last)
    nn.init.zeros_(refiner.trust.weight)

    def crop(number):
        cell = interests[number].searchsorted(rng.random() * interests[number][-1])
        corner = np.array(divmod(cell, SIDE // 8)) * 8 - CROP // 2 + rng.integers(-12, 20, 2)
        top, left = corner.clip(0, SIDE - CROP)
        return samples[number][:, top : top + CROP, left : left + CROP]

    def predict():
        crops = np.stack([crop(number) for number in rng.integers(len(samples), size=CROPS)])
        crops = torch.from_numpy(crops).float().rot90(int(rng.integers(4)), (2, 3))
        crops[:, 6:8] *= torch.randint(2, (CROPS, 2, 1, 1)) * 2 - 1  # opposite hues
        crops = crops.contiguous(memory_format=torch.channels_last)
        return refiner.logits(crops[:, :-1]), crops[:, -1:]

    return train("refiner", refiner, predict, steps, rate=6e-3, decay=0.02)

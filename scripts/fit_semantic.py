#!/usr/bin/env python3
"""Fit the weights of `--method semantic` on salient-object photos.

    fit_semantic.py SET [SET ...] --cache FOLDER [--model NAME_OR_FOLDER] [--fit decoder refiner]

Each SET holds images/<any>/<name>.<ext> and masks/<any>/<name>.png. Never give it a set that you
will score; one photo in twelve is left out for benchmarks/semantic.py. The first SET should show
everyday scenes. The head and the decoder for a named model go into the package, and those for a
folder into that folder. The refiner serves all models, and is fitted only on request.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
from fitting import training
from fitting.features import cached_features
from fitting.groups import Examples, GroupMaker, covers
from fitting.photos import list_photos
from fitting.statistics import fit_everyday
from safetensors.numpy import save_file

from cosal_dask.saliency.registry import DEFAULT_MODEL
from cosal_dask.saliency.semantic.model import HEADS, OWN_HEAD, REFINER_FILE, open_model
from cosal_dask.saliency.semantic.torch_runtime import load_module

# For each photo.
HEAD_STEPS, GROUPS, DECODER_STEPS, REFINER_STEPS = 0.7, 1.2, 1.5, 3


def weights_of(module, prefix=""):
    return {prefix + name: tensor.numpy() for name, tensor in module.state_dict().items()}


def save(weights, path):
    save_file({name: np.ascontiguousarray(x, np.float16) for name, x in weights.items()}, path)
    path.chmod(0o644)  # workers may run as another user


def fit_head_and_decoder(model, features, everyday_photos, photos, cache):
    cover, sources = covers(features), features.sources
    everyday = fit_everyday(features, cover, everyday_photos, photos)
    # The head learns what is salient. A distractor among many is for the group to find.
    is_simple = (np.arange(len(sources)) < photos) | (sources[:, 0] < 0) | (sources[:, 0] >= photos)
    simple = np.r_[np.flatnonzero(is_simple), :everyday_photos]
    head = training.fit_head(features, cover, simple, model.architecture, int(HEAD_STEPS * photos))

    def objectness(pictures):
        inputs = training.dropped(features, pictures, 0.1 + 0.3 * float(torch.rand(())))
        return head.logits(inputs).flatten(1).numpy()

    examples = GroupMaker(features, cover, everyday, photos).examples(
        objectness, int(GROUPS * photos)
    )
    np.savez(cache / "examples.npz", *examples)
    decoder = training.fit_decoder(features, everyday, head, examples, int(DECODER_STEPS * photos))
    networks = weights_of(head, "fitted-head/") | weights_of(decoder, "decoder/")
    return networks | vars(everyday) | {"signature": model.signature}


def fit_refiner(model, features, photos, cache):
    examples, rng = Examples(*np.load(cache / "examples.npz").values()), np.random.default_rng(0)
    pictures, rows = np.unique(examples.pictures, return_index=True)
    rows = rng.permutation(rows[(pictures < photos) | (rng.random(len(rows)) < 0.15)])
    networks = (load_module(model, name) for name in ("fitted-head", "decoder"))
    # The decoder knows these pictures too well: dropout makes its maps as bad as on unseen ones.
    coarse = partial(training.decoded, features, model.everyday(), *networks, examples, dropout=0.3)
    return weights_of(
        training.fit_refiner(features, examples, rows, coarse, int(REFINER_STEPS * photos))
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--cache", type=Path, required=True, help="for one model and these sets")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--fit", nargs="+", choices=["decoder", "refiner"], default=["decoder"])
    parser.add_argument(
        "--every", type=int, default=1, help="of the later sets' photos, take so few"
    )
    args = parser.parse_args()
    torch.manual_seed(0)

    first, *later = map(list_photos, args.sets)
    paths = first + [path for photos in later for path in photos[:: args.every]]
    features = cached_features(open_model(args.model), paths, len(first), args.cache)
    if "decoder" in args.fit:
        given = Path(args.model).expanduser()
        path = given / OWN_HEAD if given.is_dir() else HEADS / f"{given.name}.safetensors"
        problem = open_model(args.model), features, len(first), len(paths), args.cache
        save(fit_head_and_decoder(*problem), path)
    if "refiner" in args.fit:
        save(fit_refiner(open_model(args.model), features, len(paths), args.cache), REFINER_FILE)


if __name__ == "__main__":
    main()

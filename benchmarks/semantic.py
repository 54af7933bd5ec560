"""The semantic method: accuracy, absent objects, speed beside the bare backbone, huge groups.

    python benchmarks/semantic.py SHARED [--only accuracy alone choice absent speed scale]
                                  [--device cuda] [--model NAME] [--sets icoseg msrc voc]

SHARED holds data/. Linux only.
"""

import argparse
import json
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import permutations
from pathlib import Path

import numpy as np
import psutil
import torch
from harness import icoseg, link_groups, timed_run
from PIL import Image
from sklearn.metrics import roc_auc_score
from transformers import AutoConfig, AutoModel

import cosal_dask as cd
from cosal_dask.evaluation import evaluate
from cosal_dask.saliency.semantic.files import model_folder
from cosal_dask.saliency.semantic.runtime import Runtime
from cosal_dask.settings import Settings

GPU_COPIES = 160  # of iCoseg: just over 100,000 images
BARE_SECONDS = 5
BARE_BATCHES = {"cpu": (4, 16), "cuda": (128, 512)}


def run(options, source, method="semantic", **more):
    store = Path(tempfile.mkdtemp(dir=options.scratch), "store.zarr")
    cd.run(source, store, method, device=options.device, model=options.model, **more)
    return store


def scores(store, masks, whole=True):
    found = evaluate(store, masks)
    if whole and found.problems:
        raise SystemExit(f"{masks} was not scored whole: {found.problems[0]}")
    return found.overall


def link(target, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target.resolve())


def groups_of(data):
    return {group.name: sorted(group.iterdir()) for group in sorted((data / "images").iterdir())}


def link_mask(photo, folder):
    name = f"{photo.stem}.png"
    link(photo.parents[2] / "masks" / photo.parent.name / name, folder / name)


def accuracy(options):
    for name in options.sets:
        found = scores(run(options, options.data / name / "images"), options.data / name / "masks")
        print(
            f"{name}: max-F {found['max_f']:.3f}, S-measure {found['s_measure']:.3f}, "
            f"mask IoU {found['iou']:.3f}, pixel accuracy {found['pixel_accuracy']:.1%}"
        )


def alone(options):
    """The same photos, in ever smaller groups."""
    random = np.random.default_rng(0)
    for size in (5, 2, 1):
        folder = options.scratch / f"by-{size}"
        for name, photos in groups_of(options.data / "voc").items():
            for number, part in enumerate(
                np.array_split(random.permutation(photos), len(photos) // size)
            ):
                for photo in part:
                    link(photo, folder / "images" / f"{name}-{number}" / photo.name)
                    link_mask(photo, folder / "masks" / f"{name}-{number}")
        found = scores(run(options, folder / "images"), folder / "masks")
        print(f"voc in groups of {size}: max-F {found['max_f']:.3f}, S {found['s_measure']:.3f}")


def choice(options):
    """In photos that are in two groups, is each map brighter on its own object than the other's?"""
    store, seen = cd.open_store(run(options, options.data / "voc/images")), defaultdict(list)
    for name, photos in groups_of(options.data / "voc").items():
        for photo in photos:
            mask = options.data / "voc/masks" / name / f"{photo.stem}.png"
            seen[hash(photo.read_bytes())].append((name, f"{name}/{photo.name}", mask))
    right = defaultdict(list)
    for uses in seen.values():
        for (name, id, own), (rival, _, other) in permutations(uses, 2):
            on_own, on_other = (store.map(id)[np.array(Image.open(m)) > 0] for m in (own, other))
            for key in ("all", f"{name} over {rival}"):
                right[key].append(on_own.mean() > on_other.mean())
    for key, outcomes in sorted(right.items()):
        if len(outcomes) >= 10:
            print(f"voc, photos in two groups, {key}: {sum(outcomes)} of {len(outcomes)}")


def replace_a_fifth(data, folder):
    """Strangers come from other groups and get no mask. A photo can be in two groups."""
    random, groups = np.random.default_rng(0), groups_of(data)
    contents = {photo: hash(photo.read_bytes()) for photos in groups.values() for photo in photos}
    for name, photos in groups.items():
        own, count = {contents[photo] for photo in photos}, round(len(photos) / 5)
        foreign = [photo for photo, content in contents.items() if content not in own]
        for number, photo in enumerate(random.permutation(foreign)[:count]):
            link(photo, folder / "images" / name / f"stranger-{number}-a{photo.suffix}")
        for photo in random.permutation(photos)[count:]:
            link(photo, folder / "images" / name / photo.name)
            link_mask(photo, folder / "masks" / name)


def absent(options):
    for name in options.sets:
        folder = options.scratch / name
        replace_a_fifth(options.data / name, folder)
        for method in ("semantic", "fused"):
            clean, mixed = (
                run(options, s / "images", method) for s in (options.data / name, folder)
            )
            before, after = (scores(s, folder / "masks", False)["max_f"] for s in (clean, mixed))
            store = cd.open_store(mixed)
            found = store.read_images(list(store.ids), ["presence", "masks"])
            strangers = np.array(["/stranger-" in id for id in store.ids])
            empty = ~found["masks"].any(axis=(1, 2))
            print(
                f"{name}, {method}: AUROC {roc_auc_score(~strangers, found['presence']):.3f}; "
                f"empty masks: strangers {empty[strangers].mean():.1%}, "
                f"members {empty[~strangers].mean():.1%}; "
                f"members' max-F {before:.3f} to {after:.3f}"
            )


def bare_rate(options):
    """The model alone at its best batch size, in the job's precision, on pixels that are ready."""
    runtime = Runtime(options.device)
    model = AutoModel.from_pretrained(model_folder(options.model))
    model.to(runtime.device, runtime.precision)
    rates, side = [], Settings(method="semantic").side
    for size in BARE_BATCHES[options.device]:
        pixels = torch.randn(size, 3, side, side).to(runtime.device, runtime.precision)
        ends = []
        while len(ends) < 2 or ends[-1] - ends[0] < BARE_SECONDS:
            with torch.inference_mode():
                model(pixels).last_hidden_state[0, 0, 0].item()  # which waits for a GPU
            ends.append(time.perf_counter())
        rates.append(size * (len(ends) - 1) / (ends[-1] - ends[0]))
    del model, pixels
    torch.cuda.empty_cache()
    return max(rates)


def timed_job(options, source, model, **more):
    flags = "--device", options.device, "--workers", 1, "--set", f"model={model}"
    cores = 1 if options.device == "cpu" else None
    return timed_run(source, "semantic", *flags, cores=cores, **more)


def speed(options):
    photos, sizes = icoseg(options.shared)
    copies = GPU_COPIES if options.device == "cuda" else 1
    source = link_groups(photos, options.scratch / "copies", sizes * copies)
    torch.set_num_threads(1)
    before, job, after = (
        bare_rate(options),
        timed_job(options, source, options.model),
        bare_rate(options),
    )
    bare, whole = (before + after) / 2, copies * len(photos) / job.seconds
    steady = job.summary["images_per_second"]
    print(f"bare backbone: {before:.1f} images/s before the job and {after:.1f} after")
    print(f"whole command: {whole:.1f} images/s, {whole / bare:.0%} of that")
    print(f"start-up apart: {steady:.1f} images/s, {steady / bare:.0%}")
    print("seconds in each stage:", job.summary["stage_seconds"])


def scale(options):
    """A backbone sees a few images at a time. One untrained layer shows what all else costs."""
    config = json.loads((model_folder(options.model) / "config.json").read_text())
    config |= {"num_hidden_layers": 1, "out_features": None, "out_indices": None}
    model = AutoModel.from_config(AutoConfig.for_model(**config))
    model.save_pretrained(options.scratch / "shallow")
    for size in (1000, 10_000):
        source = link_groups(icoseg(options.shared)[0], options.scratch / str(size), [size])
        seconds = {}
        with ThreadPoolExecutor() as pool:
            shallow = options.scratch / "shallow"
            running = pool.submit(timed_job, options, source, shallow, watch_memory=True)
            while not wait([running], timeout=1).done:
                for child in psutil.Process().children(recursive=True):
                    with suppress(psutil.Error):
                        seconds[child.pid] = sum(child.cpu_times()[:2])
        print(
            f"a group of {size:,}: {1000 * max(seconds.values()) / size:.0f} CPU-ms an image, "
            f"largest process {running.result().peak_bytes / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, alone, choice, absent, speed, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--sets", nargs="+", default=["icoseg", "msrc", "voc"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--model", default=Settings().model)
    options = parser.parse_args()
    options.data = options.shared / "data"
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            options.scratch = Path(scratch)
            parts[name](options)

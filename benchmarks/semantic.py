"""The semantic method: accuracy, absent objects, sizes, precisions, speed and huge groups.

    python benchmarks/semantic.py DATA [--only PART ...] [--baseline CHECKOUT]
                                  [--device cuda] [--model NAME] [--sets icoseg msrc voc]

DATA holds the sets. CHECKOUT is another version of this repository, to time beside it. Linux only.
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from itertools import permutations
from pathlib import Path
from unittest import mock

import numpy as np
from harness import COSAL, icoseg, link_groups, timed, timed_run
from PIL import Image
from sklearn.metrics import roc_auc_score

import cosal_dask as cd
from cosal_dask.analysis.analyser import Analyser
from cosal_dask.evaluation import evaluate
from cosal_dask.io.loading import to_working_size
from cosal_dask.saliency.semantic import runtime
from cosal_dask.settings import Settings

GPU_COPIES = 160  # of iCoseg: just over 100,000 images
SIZES = (112, 168, 224, 336, 448)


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


def sizes(options):
    for size in SIZES:
        figures, seconds, images = [], 0, 0
        for name in options.sets:
            store = run(options, options.data / name / "images", size=size)
            record = cd.open_store(store).runs()[-1]
            seconds += sum(record["stage_seconds"].values()) - record["stage_seconds"]["start"]
            images += record["images"]
            figures.append(f"{name} {scores(store, options.data / name / 'masks')['max_f']:.3f}")
        print(f"size {size}: {images / seconds:.1f} images/s a worker; max-F {', '.join(figures)}")


def precision(options):
    """Eight bits against float32, on up to eight images of each group. It needs PyTorch."""
    settings, gaps = Settings(model=options.model), defaultdict(list)
    with mock.patch.object(runtime, "EXPORTED", {}):
        exact = Analyser(settings)
    for name in options.sets:
        groups = [
            np.stack([to_working_size(photo, settings.side)[0] for photo in photos[:8]])
            for photos in groups_of(options.data / name).values()
        ]
        for a, b in zip(Analyser(settings).analyse(groups), exact.analyse(groups), strict=True):
            gaps["maps"] += list(abs(a["maps"] / 255 - b["maps"] / 255).mean((1, 2)))
            gaps["masks"] += list((a["masks"] != b["masks"]).mean((1, 2)))
            gaps["presence"] += list(abs(a["presence"] - b["presence"]))
            gaps["1 - cosine"] += list(1 - (a["token"].astype(float) * b["token"]).sum(1))
    for name, values in gaps.items():
        print(
            f"{name}: {np.mean(values):.4f} on average, 95% under {np.quantile(values, 0.95):.4f}"
        )


def timed_job(options, source, workers=1, **more):
    flags = "--device", options.device, "--workers", workers, "--set", f"model={options.model}"
    cores = workers if options.device == "cpu" else None
    return timed_run(source, "semantic", *flags, cores=cores, **more)


def speed(options):
    photos, groups = icoseg(options.data)
    copies = GPU_COPIES if options.device == "cuda" else 1
    source = link_groups(photos, options.scratch / "copies", groups * copies)
    cd.detect(photos[:1], model=options.model)  # prepares the model, if that is not done
    one = timed_job(options, source, watch_memory=True)
    print(f"whole command: {copies * len(photos) / one.seconds:.1f} images/s")
    print(f"largest process: {one.peak_bytes / 1e6:.0f} MB; stages:", one.summary["stage_seconds"])
    if options.baseline:
        other = timed_job(options, source, folder=options.baseline)
        rate = copies * len(photos) / other.seconds
        print(f"baseline: {rate:.1f} images/s; this is {other.seconds / one.seconds:.2f} times it")
    if options.device == "cpu":
        first, both = (
            job.summary["images_per_second"] for job in (one, timed_job(options, source, 2))
        )
        print(f"one worker {first} images/s, two {both}: {both / first:.2f} times, start-up apart")


def start(options):
    """Small jobs at their defaults, on all cores: the median of five."""
    photos = icoseg(options.data)[0]
    source = link_groups(photos, options.scratch / "ten", [10])
    search = [*COSAL, "search", source.with_suffix(".zarr"), photos[11]]
    for name, step in (
        ("ten photos", lambda: timed_run(source, "semantic")),
        ("cosal search", lambda: timed(search)),
    ):
        print(f"{name}: {statistics.median(step().seconds for _ in range(5)):.2f} s")


def scale(options):
    for size in (1000, 10_000):
        source = link_groups(icoseg(options.data)[0], options.scratch / str(size), [size])
        job = timed_job(options, source, watch_memory=True)
        rate, memory = job.summary["images_per_second"], job.peak_bytes / 1e6
        print(f"a group of {size:,}: {rate} images/s, largest process {memory:.0f} MB")


if __name__ == "__main__":
    steps = accuracy, alone, choice, absent, sizes, precision, speed, start, scale
    parts = {part.__name__: part for part in steps}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--sets", nargs="+", default=["icoseg", "msrc", "voc"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--model", default=Settings().model)
    options = parser.parse_args()
    options.data = options.data.resolve()
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            options.scratch = Path(scratch)
            parts[name](options)

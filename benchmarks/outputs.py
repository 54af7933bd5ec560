"""Time export, evaluate, report, learn and predict, and measure what they are compared with.

    python benchmarks/outputs.py commands SET SCRATCH [--images 10 10000]
    python benchmarks/outputs.py metrics SET SCRATCH
    python benchmarks/outputs.py snapping SET SCRATCH

SET holds images/<group>/ and masks/<group>/. Stores in SCRATCH are reused.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import time
import warnings
from pathlib import Path


def cosal(*arguments):
    """The whole command's output, seconds, CPU seconds and peak megabytes."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "cosal_dask", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(command)}")
    seconds = time.perf_counter() - start
    return output, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def prepare(data, scratch, count=None):
    """A folder with `count` linked images and masks, repeating the set, and their store."""
    photos = sorted(data.resolve().glob("images/*/*"))
    count = count or len(photos)
    folder = scratch / f"{data.name}-{count}"
    if not folder.exists():
        for number, photo in zip(range(count), itertools.cycle(photos)):
            group = f"{photo.parent.name}-{number // len(photos)}"
            mask = photo.parents[2] / "masks" / photo.parent.name / f"{photo.stem}.png"
            for kind, file in (("images", photo), ("masks", mask)):
                (folder / kind / group).mkdir(parents=True, exist_ok=True)
                (folder / kind / group / file.name).symlink_to(file)
        cosal("run", folder / "images", folder / "store.zarr", "--method", "fused")
    return folder


def time_commands(folder, count):
    store, masks, out = folder / "store.zarr", folder / "masks", folder / "out"
    commands = {
        f"export --what {what}": ("export", store, out, "--what", what)
        for what in ("maps", "masks", "cutouts", "coco")
    }
    commands["evaluate"] = ("evaluate", store, masks)
    commands["report"] = ("report", store, folder / "report.html")
    largest = max((folder / "images").iterdir(), key=lambda group: len(list(group.iterdir())))
    commands["learn"] = ("learn", store, folder / "model.json", "--group", largest.name)
    commands["predict"] = ("predict", folder / "model.json", folder / "images", out)
    for name, arguments in commands.items():
        shutil.rmtree(out, ignore_errors=True)
        _, seconds, cpu, megabytes = cosal(*arguments)
        print(f"{count:6} {name:22} {seconds:5.1f} s, CPU {cpu:5.1f} s, {megabytes:.0f} MB")
    print(f"The report has {(folder / 'report.html').stat().st_size / 1e6:.1f} MB")


def compare_metrics(folder):
    """CPU time of our whole command, start-up included, and of PySODMetrics' bare loop."""
    # Imported here, since a child's peak memory starts at its parent's.
    import cv2
    import py_sod_metrics as sod

    maps, masks = folder / "maps", folder / "masks"
    cosal("export", folder / "store.zarr", maps)
    output, _, our_seconds, _ = cosal("evaluate", maps, masks, "--json", "--threads", 1)
    cv2.setNumThreads(1)
    warnings.simplefilter("ignore")
    start = time.process_time()
    f, s, e, mae = sod.Fmeasure(), sod.Smeasure(), sod.Emeasure(), sod.MAE()
    for path in masks.glob("*/*.png"):
        pair = [cv2.imread(p, cv2.IMREAD_GRAYSCALE) for p in (maps / path.relative_to(masks), path)]
        for metric in (f, s, e, mae):
            metric.step(*pair)
    seconds = time.process_time() - start
    theirs = {"s_measure": s.get_results()["sm"], "mae": mae.get_results()["mae"]}
    for name, found in (("f", f.get_results()["fm"]), ("e", e.get_results()["em"])):
        theirs[f"max_{name}"], theirs[f"mean_{name}"] = found["curve"].max(), found["curve"].mean()
        theirs[f"adaptive_{name}"] = found["adp"]
    ours = json.loads(output)["overall"]
    print(f"ours {our_seconds:.2f} s, PySODMetrics {seconds:.2f} s: {seconds / our_seconds:.1f}x")
    print(f"largest difference {max(abs(ours[name] - theirs[name]) for name in theirs):.1e}")


def compare_snapping(folder):
    for name, options in {"scaled": ["--no-snap"], "snapped": []}.items():
        cosal("export", folder / "store.zarr", folder / "out", "--what", "masks", *options)
        scores = json.loads(cosal("evaluate", folder / "out", folder / "masks", "--json")[0])
        print(f"{name}: IoU {scores['overall']['iou']:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["commands", "metrics", "snapping"])
    parser.add_argument("set", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--images", type=int, nargs="+", default=[10, 10_000])
    arguments = parser.parse_args()
    if arguments.what == "commands":
        for count in arguments.images:
            time_commands(prepare(arguments.set, arguments.scratch, count), count)
    else:
        compare = compare_metrics if arguments.what == "metrics" else compare_snapping
        compare(prepare(arguments.set, arguments.scratch))

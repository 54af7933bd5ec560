"""Time every command and public function, on inputs unlike iCoseg. Linux only.

    python benchmarks/commands.py DATA SCRATCH [--only run inputs methods] [--inputs NAME ...]

`run` times the main job for each method on each input. `inputs` times all else on each input's
`fused` store, and `methods` on a store of 100 photos by each method. The inputs are varied
crops of the photos in DATA; they and the stores stay in SCRATCH.
"""

import argparse
import shutil
import sys
import time
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import NamedTuple

import cv2
import numpy as np
from crops import crop, list_photos
from harness import COSAL, timed

import cosal_dask as cd
from cosal_dask.saliency.registry import METHODS


class Input(NamedTuple):
    group_sizes: list[int]
    size: tuple[int, int]
    suffix: str = ".jpg"


INPUTS = {
    "10 photos": Input([10], (640, 480)),
    "100 photos": Input([10] * 10, (640, 480)),
    "5,000 thumbnails": Input([10] * 500, (64, 48)),
    "100 of 12 MP": Input([10] * 10, (4000, 3000)),
    "1,000 PNGs": Input([10] * 100, (640, 480), ".png"),
    "50,000 pairs": Input([2] * 50_000, (160, 120)),
    "A group of 10,000": Input([10_000], (320, 240)),
    "5,000, uneven": Input([3000, 1000, 300, 100, 100, *[2] * 100, *[1] * 300], (320, 240)),
}
SEMANTIC_IMAGES = 100  # it is much slower on a CPU, so its inputs are cut to this many


def make_input(name, photos, scratch, method="fused"):
    """A folder with images/ and masks/. The masks are one disc: only their size matters here."""
    sizes, size, suffix = INPUTS[name]
    if method == "semantic" and sum(sizes) > SEMANTIC_IMAGES:
        ends = np.unique(-(-np.cumsum(sizes) * SEMANTIC_IMAGES // sum(sizes)))
        shrunk = np.diff(ends, prepend=0).tolist()
        sizes = sizes[: SEMANTIC_IMAGES // sizes[0]] if sizes[0] == sizes[-1] < 100 else shrunk
    folder = scratch / f"{name} ({sum(sizes)})"
    if (disc := folder / "disc.png").exists():
        return folder
    random, supply = np.random.default_rng(0), cycle(photos)
    for group, count in enumerate(sizes):
        photo = cv2.imread(str(next(supply)))
        images, masks = (folder / kind / f"{group:05}" for kind in ("images", "masks"))
        images.mkdir(parents=True), masks.mkdir(parents=True)
        for number in range(count):
            pixels = crop(photo, random, size)
            if max(size) > 1000:  # a sensor's grain, without which the file is far too small
                pixels = cv2.add(pixels, random.integers(0, 8, pixels.shape, np.uint8))
            cv2.imwrite(str(images / f"IMG_{number:05}{suffix}"), pixels)
            (masks / f"IMG_{number:05}.png").symlink_to(disc)
    mask = cv2.circle(np.zeros(size[::-1], np.uint8), np.array(size) // 2, size[1] // 3, 255, -1)
    cv2.imwrite(str(disc), mask)
    return folder


def run(folder, method):
    return timed([*COSAL, "run", folder / "images", folder / method, "--method", method, "--json"])


def time_main_job(folder, method):
    shutil.rmtree(folder / method, ignore_errors=True)
    done = run(folder, method)
    return f"{done.seconds:.1f} s, {done.summary['images'] / done.seconds:,.0f}/s"


def time_commands(folder, method):
    run(folder, method)
    store, out = folder / method, folder / "out"
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    opened = cd.open_store(store)
    ids, group = opened.ids, opened.groups[0]
    lines = (f"{q} Q0 {id} {i} {-i} x\n" for q in ids[:100] for i, id in enumerate(ids[-100:]))
    (out / "given.run").write_text("".join(lines))
    ten = out / "ten"
    ten.mkdir()
    for number, id in enumerate(ids[:10]):
        (ten / f"{number}{Path(id).suffix}").symlink_to(folder / "images" / id)
    commands = {
        "run, nothing changed": ["run", folder / "images", store, "--method", method],
        "status": ["status", store],
        "verify": ["verify", store],
        "export": ["export", store, out / "maps"],
        "evaluate": ["evaluate", store, folder / "masks"],
        "distances": ["distances", store, "--rebuild"],
        "report": ["report", store, out / "report.html"],
        "search": ["search", store, folder / "images" / ids[0]],
        "rerank, 100 queries": ["rerank", store, out / "given.run", "-o", out / "new.run"],
        "learn": ["learn", store, out / "model.json", "--group", group],
        "predict, 10 images": ["predict", out / "model.json", ten, out / "found"],
    }
    times = {f"cosal {name}, s": timed([*COSAL, *c]).seconds for name, c in commands.items()}
    return times | time_functions(folder, method)


def time_functions(folder, method):
    store = cd.open_store(folder / method)
    ids, random = store.ids, np.random.default_rng(0)
    first, second = (folder / "images" / id for id in ids[:2])

    def some_id():
        return ids[random.integers(len(ids))]

    functions = {
        "detect, a pair": lambda: cd.detect([first, second], method).masks,
        "robust_distance": lambda: cd.robust_distance(first, second, method=method),
        "open_store": lambda: cd.open_store(folder / method),
        "map": lambda: store.map(some_id()),
        "mask": lambda: store.mask(some_id()),
        "group_distances, first group": lambda: store.group_distances(store.groups[0]),
        "neighbours": lambda: store.neighbours(some_id(), 10),
        "to_xarray": store.to_xarray,
        "search_store": lambda: cd.search_store(store, first),
        "rerank, 100 candidates": lambda: cd.rerank(store, some_id(), ids[-100:]),
    }
    return {f"{name}, ms": 1000 * warm_seconds(call) for name, call in functions.items()}


def warm_seconds(call):
    moments = [time.perf_counter()]
    for _ in range(4):
        call()
        moments.append(time.perf_counter())
    return median(np.diff(moments)[1:])


def print_table(columns):
    """`columns` maps each heading to its cells, by row."""
    print(f"\n| | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for row in next(iter(columns.values())):
        print(f"| {row} | {' | '.join(rounded(cells[row]) for cells in columns.values())} |")


def rounded(value):
    return value if isinstance(value, str) else f"{value:,.{int(value < 10)}f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--only", nargs="+", default=["run", "inputs", "methods"])
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    given = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    photos = list_photos(given.data)

    def folder_of(name, method="fused"):
        return make_input(name, photos, given.scratch.resolve(), method)

    if "run" in given.only:
        print_table(
            {m: {n: time_main_job(folder_of(n, m), m) for n in given.inputs} for m in given.methods}
        )
    if "inputs" in given.only:
        print_table({name: time_commands(folder_of(name), "fused") for name in given.inputs})
    if "methods" in given.only:
        print_table({m: time_commands(folder_of("100 photos"), m) for m in given.methods})

"""A job of a million images: time to first results, the driver's memory, a rerun, and reading.

    python benchmarks/scale.py FOLDER [--groups 100000]

FOLDER gets the files and the store, about 6 GB, and is left there. Each group holds ten copies of
one tiny picture, which are analysed once, so that the driver has more to do than real photos give.
"""

import argparse
import io
import json
import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from string import ascii_lowercase

import psutil
from harness import COSAL, timed
from PIL import Image

import cosal_dask as cd

GROUP = 10
BARE_LISTING = """
import os, sys
folders = [sys.argv[1]]
while folders:
    for entry in os.scandir(folders.pop()):
        folders.append(entry.path) if entry.is_dir() else entry.stat()
"""


def name(group, image):
    return f"{group // 1000:03}/{group:06}/{ascii_lowercase[image]}.jpg"


def make_source(source, groups):
    pictures = []
    for shade in range(100):
        picture, content = Image.new("RGB", (16, 16), (shade, 120, 60)), io.BytesIO()
        picture.paste((230, 30, 2 * shade), (4, 4, 11, 12))
        picture.save(content, "JPEG")
        pictures.append(content.getvalue())
    for group in range(groups):
        (source / name(group, 0)).parent.mkdir(parents=True)
        for image in range(GROUP):
            (source / name(group, image)).write_bytes(pictures[group % len(pictures)])


def first_run(command, store):
    began, first = time.perf_counter(), None
    driver = subprocess.Popen(command, stdout=subprocess.PIPE)
    watched, cpu = psutil.Process(driver.pid), 0
    while not (ended := os.wait4(driver.pid, os.WNOHANG))[0]:
        with suppress(cd.CosalError, psutil.Error):
            cpu = sum(watched.cpu_times()[:2])
            first = first or (len(cd.open_store(store)) and time.perf_counter() - began)
        time.sleep(0.2)
    summary = json.load(driver.stdout)
    print(f"first results stored after {first:.1f} s")
    print(f"{summary['images']:,} images in {time.perf_counter() - began:.0f} s")
    print(f"driver: {cpu:.0f} s of CPU; largest process {ended[2].ru_maxrss / 1000:.0f} MB")


def rerun(command, source):
    listing = [sys.executable, "-c", BARE_LISTING, source]
    pairs = [(timed(listing), timed(command, watch_memory=True)) for _ in range(3)]
    assert not any(run.summary["images"] for _, run in pairs)
    bare, whole = (median(pair[side].seconds for pair in pairs) for side in (0, 1))
    print(f"rerun {whole:.1f} s, bare listing {bare:.1f} s: {whole / bare:.2f}x", end="; ")
    print(f"{max(run.peak_bytes for _, run in pairs) / 1e6:.0f} MB")


def reading(store, groups):
    def seconds(function, *arguments):
        began = time.perf_counter()
        function(*arguments)
        return time.perf_counter() - began

    script = f"import cosal_dask; cosal_dask.open_store({str(store)!r})"
    whole = median(timed([sys.executable, "-c", script]).seconds for _ in range(3))
    print(f"opening: {seconds(cd.open_store, store):.2f} s; {whole:.2f} s with Python and imports")
    opened, chance = cd.open_store(store), random.Random(0)
    ids = [name(chance.randrange(groups), chance.randrange(GROUP)) for _ in range(1000)]
    first, *rest = (1000 * seconds(opened.map, id) for id in ids)
    slow = sorted(rest)[-len(rest) // 100]
    print(f"one map: {median(rest):.1f} ms; 99 in 100 within {slow:.1f}; the first {first:.1f}")
    for command in ("status", "verify"):
        print(f"cosal {command}: {timed([*COSAL, command, store]).seconds:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--groups", type=int, default=100_000)
    parser.add_argument("--keep-store", action="store_true", help="skip the first run")
    arguments = parser.parse_args()
    source, store = (arguments.folder / f"{arguments.groups}{end}" for end in ("", ".zarr"))
    if not source.exists():
        make_source(source, arguments.groups)
    command = [*COSAL, "run", source, store, "--method", "cluster", "--json"]
    if not arguments.keep_store:
        shutil.rmtree(store, ignore_errors=True)
        first_run(command, store)
    rerun(command, source)
    reading(store, arguments.groups)

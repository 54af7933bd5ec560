"""Time listing and decoding beside their floors.

python benchmarks/inputs.py decode PHOTOS
python benchmarks/inputs.py list SCRATCH [--groups 100000]
"""

import argparse
import io
import os
import time
from pathlib import Path

import cv2
import numpy as np
import psutil
import simplejpeg
from PIL import Image

from cosal_dask.io.images.decoding import decode
from cosal_dask.io.loading import load, read_image
from cosal_dask.io.sources.choice import open_source

SIDE = 128


def best_seconds(jobs, rounds=5):
    """Each job's best CPU time. They take turns, so that a busy spell hits all alike."""
    best = dict.fromkeys(jobs, np.inf)
    for _ in range(rounds):
        for name, job in jobs.items():
            start = time.process_time()
            job()
            best[name] = min(best[name], time.process_time() - start)
    return best


def area(pixels):
    return cv2.resize(pixels, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def pillow_draft(data):
    picture = Image.open(io.BytesIO(data))
    picture.draft("RGB", (SIDE, SIDE))
    return np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BOX))


def opencv(data, flag):
    return area(cv2.imdecode(np.frombuffer(data, np.uint8), flag))[..., ::-1]


def compare_decoders(title, files, opencv_flag):
    decoders = {
        "ours": lambda data: decode(data, SIDE).rgb(SIDE),
        "Pillow, draft": pillow_draft,
        "OpenCV, reduced": lambda data: opencv(data, opencv_flag),
        "OpenCV, full size": lambda data: opencv(data, cv2.IMREAD_COLOR),
        "floor: 1/8 size": lambda data: simplejpeg.decode_jpeg(data, min_height=1, min_width=1),
    }
    jobs = {name: lambda f=f: [f(data) for data in files] for name, f in decoders.items()}
    exact = np.array(jobs["OpenCV, full size"]())
    print(f"{title}, {np.mean([len(data) for data in files]) / 1000:.0f} kB each")
    for name, seconds in best_seconds(jobs).items():
        quality = ""
        if "size" not in name:
            quality = f"{cv2.PSNR(np.array(jobs[name]()), exact):.1f} dB against full size"
        print(f"  {name:18} {len(files) / seconds:7.1f} images/s  {quality}")


def time_decoding(photos):
    cv2.setNumThreads(1)
    items = [item for group in open_source(photos).groups() for item in group.items]
    files = [Path(item.location).read_bytes() for item in items[::4]]
    compare_decoders("The photos", files, cv2.IMREAD_REDUCED_COLOR_2)
    mosaics = [np.tile(read_image(item), (12, 12, 1))[:3000, :4000].copy() for item in items[:3]]
    compare_decoders(
        "12 MP", list(map(simplejpeg.encode_jpeg, mosaics)), cv2.IMREAD_REDUCED_COLOR_8
    )
    for threads in (1, 2):
        start = time.perf_counter()
        load(items, SIDE, threads)
        print(
            f"load, {threads} thread(s): {len(items) / (time.perf_counter() - start):.0f} images/s"
        )


def bare_listing(folder):
    with os.scandir(folder) as entries:
        for entry in entries:
            bare_listing(entry.path) if entry.is_dir() else entry.stat()


def time_listing(scratch, groups):
    tree, manifest = scratch / f"tree-{groups}", scratch / f"tree-{groups}.csv"
    if not manifest.exists():
        rows = ["path,group"]
        for group in range(groups):
            (tree / f"{group:06}").mkdir(parents=True, exist_ok=True)
            for image in range(10):
                (tree / f"{group:06}/{image}.jpg").touch()
                rows.append(f"{tree.name}/{group:06}/{image}.jpg,{group:06}")
        manifest.write_text("\n".join(rows))
        del rows
    jobs = {"scandir and stat": lambda: bare_listing(tree)}
    for name, source in {"folder": tree, "manifest": manifest}.items():
        start = time.perf_counter()
        listing = open_source(source).groups()
        next(listing)
        seconds, megabytes = time.perf_counter() - start, psutil.Process().memory_info().rss / 1e6
        print(f"{name}: first group after {seconds:.2f} s, {megabytes:.0f} MB")
        jobs[name] = lambda source=source: sum(1 for _ in open_source(source).groups())
    times = best_seconds(jobs, rounds=2)
    for name, seconds in times.items():
        print(f"{name:17} {seconds:6.2f} s  {seconds / times['scandir and stat']:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["decode", "list"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--groups", type=int, default=100_000)
    arguments = parser.parse_args()
    if arguments.what == "decode":
        time_decoding(arguments.folder)
    else:
        time_listing(arguments.folder, arguments.groups)

"""Make stores of varied crops of real photos, for benchmarks/retrieval_speed.py.

    python benchmarks/crops.py DATA FOLDER [--counts 20000 100000 200000]

A group is 20 crops of one photo. One store grows to each count in turn, and FOLDER/<count>.zarr
is its copy at that size. 200,000 images take about a quarter of an hour on one core.
"""

import argparse
import os
import shutil
from pathlib import Path

import cv2
import numpy as np

import cosal_dask as cd

GROUP = 20
SIDE = 128


def crop(photo, random, scaled=(SIDE, SIDE)):
    size = np.array(photo.shape[:2])
    extent = np.minimum(size * random.uniform(0.2, 0.9) * random.uniform(0.75, 1.33, 2), size)
    (top, left), (height, width) = random.uniform(0, size - extent).astype(int), extent.astype(int)
    part = photo[top : top + height, left : left + width]
    part = cv2.resize(part, scaled, interpolation=cv2.INTER_LINEAR)
    part = cv2.convertScaleAbs(part, alpha=random.uniform(0.75, 1.2))
    return cv2.flip(part, 1) if random.random() < 0.5 else part


def write_group(folder, photo, seed):
    random, pixels = np.random.default_rng(seed), cv2.imread(str(photo))
    folder.mkdir(parents=True)
    for number in range(GROUP):
        path = str(folder / f"{number:02}.jpg")
        cv2.imwrite(path, crop(pixels, random), [cv2.IMWRITE_JPEG_QUALITY, 85])


def list_photos(data):
    photos = sorted(path for path in data.glob("*/images/**/*") if path.is_file())
    return [photos[i] for i in np.random.default_rng(0).permutation(len(photos))]


def link_copy(original, copy):
    """A store's files are replaced, never written into, so a copy may share them."""
    shutil.rmtree(copy, ignore_errors=True)
    return shutil.copytree(original, copy, copy_function=os.link)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds <set>/images")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[20_000, 100_000, 200_000])
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    photos, source = list_photos(arguments.data), arguments.folder / "source"
    growing = arguments.folder / "growing.zarr"
    for count in arguments.counts:
        for group in range(count // GROUP):
            if not (folder := source / f"{group:06}").exists():
                write_group(folder, photos[group % len(photos)], group)
        cd.run(source, growing, "fused", workers=arguments.workers)
        link_copy(growing, arguments.folder / f"{count}.zarr")


if __name__ == "__main__":
    main()

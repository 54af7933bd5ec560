"""How far a method's masks move when the photos hardly change: their IoU with themselves.

    python benchmarks/stability.py DATA [--sets icoseg] [--method fused]

DATA holds <set>/images/<group>/. Noise adds -1, 0 or 1 to each value at the working size, where no
scaling averages it out. A rotated copy is turned, and saved as a JPEG whose EXIF turns it back.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

import cosal_dask as cd
from cosal_dask.saliency.registry import METHODS


def rotated_copy(photo, folder):
    exif, target = Image.Exif(), Path(folder, f"{photo.name}.jpg")
    exif[ExifTags.Base.Orientation] = 6
    with Image.open(photo) as picture:
        picture.convert("RGB").rotate(90, expand=True).save(target, quality=95, exif=exif)
    return target


def overlaps(first, second):
    a, b = (result.arrays["masks"] > 0 for result in (first, second))
    union = (a | b).sum(axis=(1, 2))
    return np.where(union, (a & b).sum(axis=(1, 2)) / union.clip(1), 1)


def measure(images, method):
    """Each image's IoU after noise and after rotation, (2, n)."""
    random, found = np.random.default_rng(0), []
    for group in sorted(images.iterdir()):
        photos = sorted(group.iterdir())
        plain = cd.detect(photos, method)
        noisy = plain.images + random.integers(-1, 2, plain.images.shape)
        with tempfile.TemporaryDirectory() as folder:
            copies = noisy.clip(0, 255).astype(np.uint8), [rotated_copy(p, folder) for p in photos]
            found.append([overlaps(plain, cd.detect(copy, method)) for copy in copies])
    return np.hstack(found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=["icoseg", "msrc", "voc", "coco"])
    parser.add_argument("--method", choices=METHODS, default="fused")
    arguments = parser.parse_args()
    print("| Set | Noise: mean | 5th percentile | Rotated: mean | 5th percentile |")
    print("|---|---|---|---|---|")
    for name in arguments.sets:
        changes = measure(arguments.data / name / "images", arguments.method)
        cells = (f"{ious.mean():.3f} | {np.percentile(ious, 5):.3f}" for ious in changes)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

"""Salient-object photos, each with its mask as a fourth channel, and ways to cut them up."""

import zlib
from pathlib import Path

import cv2
import numpy as np

SIDE = 224
HELD_OUT = 12  # one photo in so many is never fitted on


def is_held_out(path):
    return zlib.crc32(path.stem.encode()) % HELD_OUT == 0


def list_photos(folder):
    return [path for path in sorted(Path(folder).glob("images/*/*")) if not is_held_out(path)]


def read_photo(path):
    mask = path.parents[2] / "masks" / path.parent.name / f"{path.stem}.png"
    rgb = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    return np.dstack([rgb, cv2.imread(str(mask), cv2.IMREAD_GRAYSCALE)])


def scaled(picture, width=SIDE, height=SIDE):
    shrinks = width * height < picture.shape[0] * picture.shape[1]
    method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    return cv2.resize(picture, (int(width), int(height)), interpolation=method)


def crop(photo, rng, smallest, largest):
    height, width = (np.array(photo.shape[:2]) * rng.uniform(smallest, largest, 2)).astype(int)
    top, left = rng.integers(photo.shape[0] - height + 1), rng.integers(photo.shape[1] - width + 1)
    return photo[top : top + height, left : left + width]


def reframed(photo, rng, smallest=0.7):
    return crop(photo[:, :: rng.choice([-1, 1])], rng, smallest, 1)


def scenery(photos, rng):
    """A part of some photo that shows none of its object."""
    while True:
        part = crop(photos[rng.integers(len(photos))], rng, 0.3, 0.7)
        if not part[..., 3].any():
            return scaled(part)


def cut_out(photo):
    """The photo's object, or None if the frame cuts much of it off or it is tiny."""
    mask = photo[..., 3]
    left, top, width, height = cv2.boundingRect(mask)
    frame = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
    if np.count_nonzero(frame) > 0.12 * len(frame) or max(width, height) < 60:
        return None
    return photo[top : top + height, left : left + width]


def log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))

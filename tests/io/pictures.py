"""Small test pictures, and a way to look at a source."""

import io
import struct
from functools import cache

import numpy as np
from PIL import Image, ImageCms

from cosal_dask.io.sources.choice import open_source


def scene(height=96, width=160):
    """Smooth, colourful, and unlike any of its flips and turns."""
    y, x = np.mgrid[:height, :width]
    y, x = y / height, x / width
    blob = np.exp(-((x - 0.3) ** 2 + (y - 0.25) ** 2) / 0.02)
    return np.dstack([40 + 200 * x, 30 + 200 * y, 20 + 220 * blob]).astype(np.uint8)


def encoded(picture, format, **options):
    file = io.BytesIO()
    picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    picture.save(file, format, **options)
    return file.getvalue()


JPEG = encoded(scene(), "JPEG", quality=95)
DISC = np.hypot(*(np.indices((160, 200)) - [[[80]], [[100]]])) < 45


def plant(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(JPEG)
    return root


def listing(source, **options):
    groups = open_source(source, **options).groups()
    return {group.name: [item.id for item in group.items] for group in groups}


def difference(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(float) - second).mean()


def disc(inside, outside, dtype=np.uint8):
    """A disc in the middle of 200 x 160."""
    return np.array([outside, inside], dtype)[DISC.astype(int)]


@cache
def linear_profile():
    """A profile in which 128 is half of white's light, so 188 in sRGB."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    at = srgb.index(b"para")
    return srgb[:at] + b"curv" + bytes(8) + srgb[at + 12 :]


def icc_profile(kind, tags):
    """`kind` is its class, colour space and connection space."""
    start, table = 132 + 12 * len(tags), b""
    for name, body in tags.items():
        table += name + struct.pack(">II", start, len(body))
        start += len(body)
    header = struct.pack(">I4xI12s12x4s88xI", start, 0x02100000, kind, b"acsp", len(tags))
    return header + table + b"".join(tags.values())

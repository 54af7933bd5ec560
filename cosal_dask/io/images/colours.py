"""Deep pixels, colour profiles and HDR signals as 8-bit sRGB."""

import io
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from PIL import ImageCms

PQ, HLG = 16, 18  # transfer functions, numbered as in ITU-T H.273
# From linear BT.2020 and Display P3, by their numbers there.
TO_SRGB = {
    9: ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187)),
    12: ((1.2249, -0.2249, 0), (-0.0421, 1.0421, 0), (-0.0196, -0.0786, 1.0983)),
}

_WHITES = (255, 1023, 4095, 16383, 65535)
_STEPS = 4095  # of the tables of light
_KNEE = 0.8  # brighter HDR light is compressed, not clipped


def to_bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Files seldom say how many of their bits are used, so white is judged from the values."""
    values = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    sample = values[:: len(values) // 512 + 1]
    lit = sample[sample > 0]
    # Neither a hot pixel nor a highlight may darken the rest.
    usual, top = np.quantile(lit, (0.5, 0.999)).tolist() if lit.size else (1, 1)
    white = next((white for white in _WHITES if 64 <= top <= white), top) if usual > 1 else 1
    return np.asarray(np.rint(values.clip(0, white) * np.float32(255 / white)), np.uint8, order="C")


@lru_cache(maxsize=16)
def transform_to_srgb(profile: bytes, mode: str) -> "ImageCms.ImageCmsTransform | None":
    """None if it would change nothing. Like viewers, we ignore a damaged or unfitting profile."""
    if not profile:
        return None
    from PIL import Image, ImageCms

    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    probe = Image.frombytes(mode, (1024, 1), np.random.default_rng(0).bytes(4096))
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 2 else None


def video_to_srgb(signal: NDArray[Any], transfer: int, primaries: int) -> NDArray[np.uint8]:
    """16-bit RGB of HDR or wide-gamut video. FFmpeg's own conversion takes seconds to set up."""
    light = _light(transfer)[signal >> 4]
    if primaries in TO_SRGB:
        light = np.asarray(cv2.transform(light, np.array(TO_SRGB[primaries])))
    steps = (light * np.float32(_STEPS) + 0.5).clip(0, 2 * _STEPS).astype(np.uint16)
    return np.asarray(_encoding(transfer in (PQ, HLG)).take(steps))


@cache
def _light(transfer: int) -> NDArray[np.float32]:
    """Linear light for each signal (BT.2100), with 1 for the white of paper (BT.2408)."""
    signal = np.linspace(0, 1, _STEPS + 1)
    if transfer == HLG:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(signal < 0.5, signal**2 / 3, upper) / 0.265
    elif transfer == PQ:
        root = signal ** (1 / 78.84375)
        light = ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** 6.277395 / 0.0203
    else:
        light = np.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return light.astype(np.float32)


@cache
def _encoding(is_hdr: bool) -> NDArray[np.uint8]:
    """The sRGB byte for each step of light, up to twice white."""
    light = np.arange(2 * _STEPS + 1) / _STEPS
    if is_hdr:
        over = (light - _KNEE).clip(0)
        light += (1 - _KNEE) * np.tanh(over / (1 - _KNEE)) - over
    signal = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.asarray(np.rint(255 * signal.clip(0, 1)), np.uint8)

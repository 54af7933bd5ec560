"""Constants that the CPU and CUDA kernels share."""

import numpy as np
from numpy.typing import NDArray

LIGHT_LEVELS = 16383  # linear light, in fixed point
CUT_UNIT = 512  # one, in the fixed point of the graph cut
GABOR_WAVELENGTH = 4.0  # in pixels of the half-size image
GABOR_RADIUS = 5


def _srgb_curve() -> NDArray[np.int32]:
    value = np.arange(256) / 255
    light = np.where(value > 0.04045, ((value + 0.055) / 1.055) ** 2.4, value / 12.92)
    return np.asarray(np.rint(light * LIGHT_LEVELS), np.int32)


def _lab_curve() -> NDArray[np.int32]:
    light = np.arange(LIGHT_LEVELS + 1) / LIGHT_LEVELS
    curve = np.where(light > 0.008856, np.cbrt(light), 7.787 * light + 16 / 116)
    return np.asarray(np.rint(curve * 65536), np.int32)


def _gabor_taps() -> NDArray[np.float32]:
    """Separable complex filters for 0 to 90 degrees: (angle, x or y, real or imaginary, tap).

    Those past 90 degrees are the same with the x taps conjugated, so the kernels reuse the sums.
    """
    offsets = np.arange(-GABOR_RADIUS, GABOR_RADIUS + 1)
    sigma = 0.56 * GABOR_WAVELENGTH  # a bandwidth of one octave
    envelope = np.exp(-(offsets**2) / (2 * sigma**2))
    envelope /= envelope.sum()
    angles = np.arange(5) * np.pi / 8
    frequencies = 2 * np.pi / GABOR_WAVELENGTH * np.stack([np.cos(angles), np.sin(angles)], 1)
    taps = envelope * np.exp(1j * frequencies[..., None] * offsets)
    # A flat region must give no response: zero the mean along each filter's main axis.
    main = np.arange(5), frequencies.argmax(1)
    taps[main] -= envelope * taps[main].sum(1, keepdims=True)
    taps[[0, 4], 0] *= np.sqrt(0.5)  # 0 and 90 degrees are their own mirror images
    return np.stack([taps.real, taps.imag], 2).astype(np.float32)


SRGB_CURVE = _srgb_curve()
LAB_CURVE = _lab_curve()
GABOR_TAPS = _gabor_taps()

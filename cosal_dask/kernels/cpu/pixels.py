"""Colour, texture and per-pixel tables."""

import numpy as np

from cosal_dask.kernels.backend import Array
from cosal_dask.kernels.cpu.jit import ZERO, f32, kernel
from cosal_dask.kernels.tables import GABOR_RADIUS

TAPS = 2 * GABOR_RADIUS + 1


@kernel
def lab(pixels: Array, srgb_curve: Array, lab_curve: Array, planes: Array) -> None:
    for i in range(len(pixels)):
        rgb, light, green_red, blue_yellow = pixels[i], planes[i, 0], planes[i, 1], planes[i, 2]
        for p in range(len(rgb)):
            r, g, b = srgb_curve[rgb[p, 0]], srgb_curve[rgb[p, 1]], srgb_curve[rgb[p, 2]]
            # Rows of the sRGB to XYZ matrix over the D65 white, each summing to 4096.
            x = lab_curve[np.uint32((1777 * r + 1541 * g + 778 * b + 2048) >> 12)]
            y = lab_curve[np.uint32((871 * r + 2929 * g + 296 * b + 2048) >> 12)]
            z = lab_curve[np.uint32((73 * r + 448 * g + 3575 * b + 2048) >> 12)]
            light[p] = ((116 * y + 32768) >> 16) - 16
            green_red[p] = ((500 * (x - y) + 32768) >> 16) + 128
            blue_yellow[p] = ((200 * (y - z) + 32768) >> 16) + 128


@kernel
def gabor_energy(grey: Array, taps: Array, energy: Array) -> None:
    height, width = energy.shape[1:]
    padded = np.empty((height + TAPS - 1, width + TAPS - 1), f32)
    real = np.empty((height + TAPS - 1, width), f32)
    imaginary = np.empty_like(real)
    power = np.empty((height, width), f32)
    for i in range(len(grey)):
        for y in range(len(padded)):
            top = 2 * min(max(y - GABOR_RADIUS, 0), height - 1)
            upper, lower, row = grey[i, top], grey[i, top + 1], padded[y]
            for x in range(width):
                block = upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]
                row[x + GABOR_RADIUS] = f32(np.int32(block)) * f32(0.25)
            row[:GABOR_RADIUS] = row[GABOR_RADIUS]
            row[-GABOR_RADIUS:] = row[-GABOR_RADIUS - 1]
        power[:] = 0
        for angle in range(len(taps)):
            _filter_rows(padded, taps[angle, 0, 0], real)
            _filter_rows(padded, taps[angle, 0, 1], imaginary)
            # |response|^2 at an angle plus that at its mirror image is twice these four squares.
            for part in range(2):
                _add_column_power(real.ravel(), taps[angle, 1, part], width, power.ravel())
                _add_column_power(imaginary.ravel(), taps[angle, 1, part], width, power.ravel())
        for y in range(height):
            for x in range(width):
                energy[i, y, x] = np.sqrt(f32(2) * power[y, x])


@kernel
def _filter_rows(padded: Array, taps: Array, result: Array) -> None:
    for y in range(len(result)):
        for x in range(result.shape[1]):
            total = ZERO
            for t in range(TAPS):
                total += taps[t] * padded[y, x + t]
            result[y, x] = total


@kernel
def _add_column_power(rows: Array, taps: Array, width: int, power: Array) -> None:
    for p in range(len(power)):
        total = ZERO
        for t in range(TAPS):
            total += taps[t] * rows[np.uint64(p + t * width)]
        power[p] += total * total


@kernel
def blur(planes: Array, blurred: Array) -> None:
    last, width = planes.shape[1] - 1, planes.shape[2]
    row = np.empty(width + 4, f32)
    for i in range(len(planes)):
        for y in range(last + 1):
            a, b = max(y - 2, 0), max(y - 1, 0)
            d, e = min(y + 1, last), min(y + 2, last)
            for x in range(width):
                outer = planes[i, a, x] + planes[i, e, x] + f32(6) * planes[i, y, x]
                row[x + 2] = outer + f32(4) * (planes[i, b, x] + planes[i, d, x])
            row[0] = row[1] = row[2]
            row[-1] = row[-2] = row[-3]
            for x in range(width):
                outer = row[x] + row[x + 4] + f32(6) * row[x + 2]
                blurred[i, y, x] = (outer + f32(4) * (row[x + 1] + row[x + 3])) * f32(1 / 256)


@kernel
def histogram(codes: Array, weights: Array, counts: Array) -> None:
    weighted = weights.shape[1] > 0
    for i in range(len(codes)):
        for p in range(codes.shape[1]):
            counts[i, codes[i, p]] += weights[i, p] if weighted else 1


@kernel
def lookup(codes: Array, table: Array, values: Array) -> None:
    for i in range(len(codes)):
        for p in range(codes.shape[1]):
            values[i, p] = table[i, codes[i, p]]

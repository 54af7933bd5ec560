"""Colour, texture and per-pixel tables."""

import numpy as np

from cosal_dask.kernels.backend import Array
from cosal_dask.kernels.cpu.jit import BLOCK, ZERO, f32, i32, kernel
from cosal_dask.kernels.tables import GABOR_RADIUS, LIGHT_LEVELS

TAPS = 2 * GABOR_RADIUS + 1


@kernel
def lab(pixels: Array, srgb_curve: Array, lab_curve: Array, planes: Array) -> None:
    """Table look-ups have passes of their own, so that the arithmetic between them vectorises."""
    block = np.zeros((3, BLOCK), i32)
    x, y, z, values = block[0], block[1], block[2], block.ravel()
    for i in range(len(pixels)):
        for start in range(0, pixels.shape[1], BLOCK):
            rgb = pixels[i, start : start + BLOCK].ravel()
            size = len(rgb) // 3
            for p in range(size):
                for c in range(3):
                    block[c, p] = srgb_curve[rgb[3 * p + c]]
            for p in range(size):
                r, g, b = x[p], y[p], z[p]
                # Rows of the sRGB to XYZ matrix over the D65 white, each summing to 4096.
                x[p] = i32(1777 * r + 1541 * g + 778 * b + 2048) >> 12
                y[p] = i32(871 * r + 2929 * g + 296 * b + 2048) >> 12
                z[p] = i32(73 * r + 448 * g + 3575 * b + 2048) >> 12
            for p in range(len(values)):
                values[p] = lab_curve[min(np.uint32(values[p]), np.uint32(LIGHT_LEVELS))]
            light, green_red = planes[i, 0, start:], planes[i, 1, start:]
            blue_yellow = planes[i, 2, start:]
            for p in range(size):
                light[p] = (i32(116 * y[p] + 32768) >> 16) - 16
                green_red[p] = (i32(500 * (x[p] - y[p]) + 32768) >> 16) + 128
                blue_yellow[p] = (i32(200 * (y[p] - z[p]) + 32768) >> 16) + 128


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
    """Four distant places take turns: neighbours share a bin, and would wait for each other."""
    quarter = codes.shape[1] // 4
    for i in range(len(codes)):
        row, own, totals = codes[i], weights[i], counts[i]
        for p in range(quarter):
            for turn in range(4):
                at = np.uint64(p + turn * quarter)
                totals[row[at]] += own[at] if len(own) else 1
        for p in range(4 * quarter, len(row)):
            totals[row[p]] += own[p] if len(own) else 1


@kernel
def lookup(codes: Array, table: Array, values: Array) -> None:
    for i in range(len(codes)):
        for p in range(codes.shape[1]):
            values[i, p] = table[i, codes[i, p]]

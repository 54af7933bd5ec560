"""Putting rows of scores on a common scale."""

import math

import numpy as np

from cosal_dask.kernels.backend import Array
from cosal_dask.kernels.cpu.jit import HALF, ONE, ZERO, f32, kernel


@kernel
def stretch(rows: Array, result: Array) -> None:
    for i in range(len(rows)):
        row, out = rows[i], result[i]
        low = high = row[0]
        for p in range(len(row)):
            low, high = np.fmin(low, row[p]), np.fmax(high, row[p])
        scale = ONE / (high - low + f32(1e-20)) if high - low > f32(1e-3) * abs(high) else ZERO
        for p in range(len(row)):
            out[p] = (row[p] - low) * scale


@kernel
def with_length(rows: Array, length: float, result: Array) -> None:
    for i in range(len(rows)):
        row, squares = rows[i], ZERO
        for p in range(len(row)):
            squares += row[p] * row[p]
        scale = length / np.sqrt(squares + f32(1e-12))
        for p in range(len(row)):
            result[i, p] = row[p] * scale


@kernel
def midway_threshold(rows: Array, start: float, rounds: int, result: Array) -> None:
    for i in range(len(rows)):
        row, threshold = rows[i], f32(start)
        for _ in range(rounds):
            count = above = below = ZERO
            for p in range(len(row)):
                is_above = f32(row[p] > threshold)
                count += is_above
                above += is_above * row[p]
                below += (ONE - is_above) * row[p]
            rest = f32(len(row)) - count
            threshold = HALF * (above / max(count, ONE) + below / max(rest, ONE))
        result[i] = threshold


@kernel
def normal_scores(cues: Array, weights: Array, result: Array) -> None:
    for i in range(len(cues)):
        cue, weight = cues[i], weights[i]
        count = mean = squares = 0.0
        for k in range(len(cue)):
            count += weight[k]
            mean += np.float64(weight[k]) * cue[k]
        mean /= count
        for k in range(len(cue)):
            squares += weight[k] * (cue[k] - mean) ** 2
        for k in range(len(cue)):
            z = (cue[k] - mean) / (math.sqrt(squares / count) + 1e-6) if weight[k] > 0 else 0.0
            result[i, k] = 0.5 + 0.5 * math.erf(z / math.sqrt(2))

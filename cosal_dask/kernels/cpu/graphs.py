"""Matching, SimRank and shortest paths between superpixels."""

import numpy as np

from cosal_dask.kernels.backend import Array
from cosal_dask.kernels.cpu.jit import ZERO, f32, kernel

GAIN_STEPS = 1 << 16  # gains in [0, 1] are matched in fixed point, so both devices agree
UNREACHED = 1 << 30
NO_EDGE = f32(1e9)


@kernel
def best_matching(gains: Array, columns: Array) -> None:
    """The Hungarian method by shortest augmenting paths.

    A key holds a path's length, then whether its column is taken, then the column (or the row it
    came from), so one vectorised integer minimum finds the nearest column, free ones first.
    """
    count = gains.shape[1]
    cost = np.empty((count, count), np.int32)
    row_price, column_price = np.empty(count, np.int32), np.empty(count, np.int32)
    path, tag, owner = (
        np.empty(count, np.int32),
        np.empty(count, np.int32),
        np.empty(count, np.int32),
    )
    closed = np.empty(count, np.int32)
    for i in range(len(gains)):
        for r in range(count):
            for c in range(count):
                cost[r, c] = GAIN_STEPS - np.int32(gains[i, r, c] * f32(GAIN_STEPS))
        row_price[:], column_price[:], owner[:], columns[i] = 0, 0, -1, -1
        for c in range(count):
            tag[c] = c
        for first in range(count):
            path[:], closed[:] = UNREACHED, 0
            row, length = first, 0
            while row >= 0:
                base, costs, nearest = length - row_price[row], cost[row], np.int32(2**31 - 1)
                for c in range(count):
                    offer = np.int32(((base + costs[c] - column_price[c]) << 9) | row | closed[c])
                    path[c] = min(path[c], offer)
                    nearest = min(nearest, np.int32((path[c] & ~511) | tag[c] | closed[c]))
                column, length = int(nearest & 255), int(nearest >> 9)
                closed[column] = UNREACHED
                row = owner[column]
            row_price[first] += length
            for c in range(count):
                if closed[c] and c != column:
                    slack = length - (path[c] >> 9)
                    column_price[c] -= slack
                    row_price[owner[c]] += slack
            tag[column] |= 256
            while column >= 0:
                row = path[column] & 255
                owner[column] = row
                columns[i, row], column = column, columns[i, row]


@kernel
def simrank(graph: Array, decay: float, rounds: int, scratch: Array, scores: Array) -> None:
    count = graph.shape[1]
    targets, weights = np.zeros((count, count + 4), np.uint32), np.empty((count, count + 4), f32)
    degrees = np.empty(count, np.int64)
    product, transposed = scratch[0, 0], scratch[0, 1]
    for i in range(len(graph)):
        for a in range(count):
            degree, total = 0, ZERO
            for b in range(count):
                weight = scores[i, a, b] = graph[i, a, b]
                if weight != 0:
                    targets[a, degree], weights[a, degree] = b, weight
                    degree, total = degree + 1, total + weight
            for e in range(degree):
                weights[a, e] *= np.sqrt(decay) / total
            for e in range(degree, degree + 4):
                weights[a, e] = 0
            degrees[a], scores[i, a, a] = degree, 1
        for _ in range(rounds):
            _sparse_product(targets, weights, degrees, scores[i], product)
            _transpose(product, transposed)
            _sparse_product(targets, weights, degrees, transposed, scores[i])
            for a in range(count):
                scores[i, a, a] = 1


@kernel
def _sparse_product(
    targets: Array, weights: Array, degrees: Array, dense: Array, result: Array
) -> None:
    for a in range(len(result)):
        result[a] = 0
        for e in range(0, degrees[a], 4):
            t0, t1, t2, t3 = targets[a, e], targets[a, e + 1], targets[a, e + 2], targets[a, e + 3]
            w0, w1, w2, w3 = weights[a, e], weights[a, e + 1], weights[a, e + 2], weights[a, e + 3]
            for b in range(result.shape[1]):
                near = w0 * dense[t0, b] + w1 * dense[t1, b]
                result[a, b] += near + w2 * dense[t2, b] + w3 * dense[t3, b]


@kernel
def _transpose(matrix: Array, result: Array) -> None:
    count = len(matrix)
    whole = count - count % 8
    for band in range(whole // 8):
        rows = matrix[8 * band : 8 * band + 8]
        for b in range(count):
            for a in range(8):
                result[b, 8 * band + a] = rows[a, b]
    for a in range(whole, count):
        for b in range(count):
            result[b, a] = matrix[a, b]


@kernel
def shortest_paths(distances: Array) -> None:
    """Bellman and Ford from all sources at once. Superpixels are numbered in reading order, so
    sweeps in alternate directions settle in a few passes."""
    count = distances.shape[1]
    neighbours, lengths = np.empty((count, count), np.uint32), np.empty((count, count), f32)
    degrees, best = np.empty(count, np.int64), np.empty(count, f32)
    changed_at, visited_at = np.empty(count, np.int64), np.empty(count, np.int64)
    for i in range(len(distances)):
        distance = distances[i]
        for a in range(count):
            degree = 0
            for b in range(count):
                if distance[a, b] < NO_EDGE and a != b:
                    neighbours[a, degree], lengths[a, degree] = b, distance[a, b]
                    degree += 1
            degrees[a], changed_at[a], visited_at[a] = degree, 0, -1
        clock, last_change = 0, 0
        while clock < last_change + 2 * count:
            turn = clock % (2 * count)
            a, clock = min(turn, 2 * count - 1 - turn), clock + 1
            for b in range(count):
                best[b] = distance[a, b]
            for e in range(degrees[a]):
                via, length = neighbours[a, e], lengths[a, e]
                if changed_at[via] > visited_at[a]:
                    for b in range(count):
                        best[b] = min(best[b], length + distance[via, b])
            changes = np.int32(0)
            for b in range(count):
                changes |= np.int32(best[b] < distance[a, b])
                distance[a, b] = best[b]
            visited_at[a] = clock
            if changes:
                changed_at[a] = last_change = clock

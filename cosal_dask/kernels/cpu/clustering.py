"""The steps of K-means and SLIC, and soft assignment."""

import numpy as np

from cosal_dask.kernels.backend import Array
from cosal_dask.kernels.cpu.jit import BLOCK, FAR, HALF, LOG2_E, exp2, f32, kernel


@kernel
def nearest_centre(points: Array, centres: Array, labels: Array) -> None:
    dimensions, count = points.shape[1:]
    # Three coordinates are handled per pass; the padding stays zero.
    block = np.zeros(((dimensions + 2) // 3 * 3, BLOCK), f32)
    centre = np.zeros(len(block), f32)
    distance, least, nearest = np.empty(BLOCK, f32), np.empty(BLOCK, f32), np.empty(BLOCK, f32)
    for i in range(len(points)):
        for start in range(0, count, BLOCK):
            size = min(BLOCK, count - start)
            for d in range(dimensions):
                source = points[i, d, start:]
                for p in range(size):
                    block[d, p] = source[p]
            least[:] = FAR
            nearest[:] = 0
            for k in range(centres.shape[1]):
                for d in range(dimensions):
                    centre[d] = centres[i, k, d]
                distance[:] = 0
                for d in range(0, len(block), 3):
                    u, v, w = block[d], block[d + 1], block[d + 2]
                    cu, cv, cw = centre[d], centre[d + 1], centre[d + 2]
                    for p in range(size):
                        distance[p] += (u[p] - cu) ** 2 + (v[p] - cv) ** 2 + (w[p] - cw) ** 2
                for p in range(size):
                    # Labels only rise, so max() selects without a masked store, which is slow.
                    nearest[p] = max(nearest[p], f32(k) * f32(distance[p] < least[p]))
                    least[p] = min(least[p], distance[p])
            target = labels[i, start:]
            for p in range(size):
                target[p] = np.int32(nearest[p])


@kernel
def label_moments(labels: Array, points: Array, moments: Array) -> None:
    dimensions, count = points.shape[1:]
    # Two totals share each 64-bit word, which halves the scattered additions.
    words = (dimensions + 1) // 2 + 1
    packed = np.empty((words, count), np.int64)
    totals = np.empty((moments.shape[1], words), np.int64)
    for i in range(len(points)):
        packed[:] = 0
        packed[0] = 1
        for d in range(dimensions):
            source, word, first, shift = points[i, d], packed[1 + d // 2], packed[0], d % 2 * 32
            for p in range(count):
                value = np.int64(source[p])
                word[p] += value << shift
                first[p] += (value * value) << 24
        totals[:] = 0
        for p in range(count):
            label = labels[i, p]
            for w in range(words):
                totals[label, w] += packed[w, p]
        for k in range(len(totals)):
            moments[i, k, 0] = totals[k, 0] & 0xFFFFFF
            moments[i, k, dimensions + 1] = totals[k, 0] >> 24
            for d in range(dimensions):
                moments[i, k, 1 + d] = (totals[k, 1 + d // 2] >> (d % 2 * 32)) & 0xFFFFFFFF


@kernel
def soft_assign(
    points: Array, centres: Array, variances: Array, values: Array, result: Array
) -> None:
    count = points.shape[2]
    block = np.empty((5, BLOCK), f32)
    weighted, evidence = np.empty(BLOCK, f32), np.empty(BLOCK, f32)
    x0, x1, x2, x3, norm = block[0], block[1], block[2], block[3], block[4]
    for i in range(len(points)):
        for start in range(0, count, BLOCK):
            size = min(BLOCK, count - start)
            for d in range(4):
                source = points[i, d, start:]
                for p in range(size):
                    block[d, p] = source[p]
            for p in range(size):
                norm[p] = x0[p] ** 2 + x1[p] ** 2 + x2[p] ** 2 + x3[p] ** 2
                weighted[p] = evidence[p] = 0
            for k in range(centres.shape[1]):
                if variances[i, k] == 0:
                    continue
                # The log-likelihood, expanded into one multiply-add per coordinate.
                slope, value = LOG2_E / variances[i, k], values[i, k]
                c0, c1, c2, c3 = centres[i, k]
                offset = -HALF * (
                    slope * (c0**2 + c1**2 + c2**2 + c3**2) + np.log2(variances[i, k])
                )
                c0, c1, c2, c3, c4 = slope * c0, slope * c1, slope * c2, slope * c3, -HALF * slope
                for p in range(size):
                    power = (
                        offset + c0 * x0[p] + c1 * x1[p] + c2 * x2[p] + c3 * x3[p] + c4 * norm[p]
                    )
                    likelihood = exp2(power)
                    weighted[p] += likelihood * value
                    evidence[p] += likelihood
            target = result[i, start:]
            for p in range(size):
                target[p] = weighted[p] / evidence[p]


@kernel
def slic_assign(
    lab: Array, centres: Array, grid: int, position_weight: float, labels: Array
) -> None:
    side = lab.shape[2]
    cell = np.arange(side) * grid // side
    # For each row of cells, the three centres beside each pixel column, laid out for vector loads.
    candidates = np.empty((grid, 3, 6, side), f32)
    least, nearest = np.empty(side, f32), np.empty(side, f32)
    row = np.empty((3, side), f32)
    for i in range(len(lab)):
        for cells in range(grid):
            for c in range(3):
                for x in range(side):
                    k = np.uint64(cells * grid + min(max(cell[x] + c - 1, 0), grid - 1))
                    for d in range(4):
                        candidates[cells, c, d, x] = centres[i, k, d]
                    candidates[cells, c, 4, x] = (centres[i, k, 4] - f32(x)) ** 2
                    candidates[cells, c, 5, x] = np.int32(k)
        for y in range(side):
            for d in range(3):
                for x in range(side):
                    row[d, x] = lab[i, d, y, x]
            least[:] = FAR
            nearest[:] = 0
            for c in range(9):
                centre = candidates[min(max(cell[y] + c // 3 - 1, 0), grid - 1), c % 3]
                for x in range(side):
                    distance = position_weight * ((centre[3, x] - f32(y)) ** 2 + centre[4, x])
                    distance += (row[0, x] - centre[0, x]) ** 2 + (row[1, x] - centre[1, x]) ** 2
                    distance += (row[2, x] - centre[2, x]) ** 2
                    nearest[x] += (centre[5, x] - nearest[x]) * f32(distance < least[x])
                    least[x] = min(least[x], distance)
            for x in range(side):
                labels[i, y, x] = np.int32(nearest[x])


@kernel
def label_means(moments: Array, means: Array) -> None:
    for i in range(len(moments)):
        for k in range(moments.shape[1]):
            size = moments[i, k, 0]
            for d in range(means.shape[2] if size > 0 else 0):
                # Fast division is not exact, and regions of one flat colour must get one mean.
                whole = np.rint(moments[i, k, 1 + d] / size)
                means[i, k, d] = whole + (moments[i, k, 1 + d] - whole * size) / size


@kernel
def farthest_points(points: Array, centres: Array) -> None:
    dimensions, count = points.shape[1:]
    gap, distance = np.empty(count, f32), np.empty(count, f32)
    for i in range(len(points)):
        gap[:] = FAR
        for d in range(dimensions):
            centres[i, 0, d] = points[i, d].sum() // count
        for k in range(1, centres.shape[1]):
            distance[:] = 0
            for d in range(dimensions):
                for p in range(count):
                    distance[p] += (points[i, d, p] - centres[i, k - 1, d]) ** 2
            farthest = 0
            for p in range(count):
                gap[p] = min(gap[p], distance[p])
                if gap[p] > gap[farthest]:
                    farthest = p
            for d in range(dimensions):
                centres[i, k, d] = points[i, d, farthest]

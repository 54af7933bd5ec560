"""What descriptors are counted from, and distances to shortlists."""

from typing import Any

import numpy as np

from cosal_dask.kernels.backend import Array
from cosal_dask.kernels.cpu.jit import helper, i32, kernel


@helper
def _level(value: Any, scale: Any) -> int:
    """0 to 8, by value / scale. Levels are narrow near grey, where most pixels are."""
    size = i32(abs(value) << 8)
    steps = i32(size > i32(4 * scale)) + i32(size > i32(13 * scale))
    steps += i32(size > i32(28 * scale)) + i32(size > i32(55 * scale))
    return int(4 + steps if value > 0 else 4 - steps)


@helper
def _step(neighbour: Any, centre: Any) -> int:
    return int(i32(i32(neighbour - centre) > 5) + i32(i32(neighbour - centre) >= -5))


@kernel
def pixel_codes(images: Array, masks: Array, codes: Array) -> None:
    n, height, width = masks.shape
    planes = np.empty((3, width), np.uint8)
    luma = np.empty((height + 2, width + 2), np.uint8)
    for i in range(n):
        for y in range(height):
            pixels, inside, grey = images[i, y].reshape(-1), masks[i, y], luma[y + 1, 1:]
            for x in range(width):
                for c in range(3):
                    planes[c, x] = pixels[3 * x + c]
            rgb, colour = codes[0, i, y], codes[1, i, y]
            for x in range(width):
                r, g, b = i32(planes[0, x]), i32(planes[1, x]), i32(planes[2, x])
                rgb[x] = inside[x] * 512 + (r >> 5) * 64 + (g >> 5) * 8 + (b >> 5)
                grey[x] = (77 * r + 150 * g + 29 * b) >> 8
            for x in range(width):
                r, g, b = i32(planes[0, x]), i32(planes[1, x]), i32(planes[2, x])
                total = i32(r + g + b + 30)
                hue = _level(i32(r - g), total) * 9 + _level(i32(r + g - 2 * b), i32(2 * total))
                colour[x] = (grey[x] >> 6) * 81 + hue
        for x in range(width + 2):
            luma[0, x], luma[-1, x] = luma[1, x], luma[-2, x]
        for y in range(height):
            above, row, below, texture = luma[y], luma[y + 1], luma[y + 2], codes[2, i, y]
            row[0], row[-1] = row[1], row[-2]
            for x in range(width):
                centre = i32(row[x + 1])
                upright = _step(i32(above[x + 1]), centre) * 3 + _step(i32(below[x + 1]), centre)
                level = _step(i32(row[x]), centre) * 3 + _step(i32(row[x + 2]), centre)
                texture[x] = upright * 9 + level


@kernel
def thumbnails(images: Array, result: Array) -> None:
    side = result.shape[2]
    factor, half = images.shape[1] // side, side // 2
    shift = 8 + 2 * int(np.log2(factor) + 0.5)
    columns = np.empty(3 * images.shape[2], np.uint16)
    pairs = np.empty((half, 3), np.int32)
    for i in range(len(images)):
        out = result[i].reshape(-1)
        for y in range(side):
            columns[:] = 0
            for row in range(y * factor, (y + 1) * factor):
                pixels = images[i, row].reshape(-1)
                for x in range(len(columns)):
                    columns[x] += pixels[x]
            if y % 2 == 0:
                pairs[:] = 0
            for x in range(side):
                r = g = b = 0
                for column in range(x * factor, (x + 1) * factor):
                    at = np.uint64(3 * column)
                    r += columns[at]
                    g += columns[at + np.uint64(1)]
                    b += columns[at + np.uint64(2)]
                out[y * side + x] = (((66 * r + 129 * g + 25 * b) >> shift) + 18) & ~3
                pairs[x >> 1, 0] += r
                pairs[x >> 1, 1] += g
                pairs[x >> 1, 2] += b
            for x in range(half if y % 2 else 0):
                r, g, b = pairs[x, 0], pairs[x, 1], pairs[x, 2]
                at = side * side + y // 2 * half + x
                out[at] = (((112 * b - 38 * r - 74 * g) >> shift + 2) + 129) & ~1
                out[at + half * half] = (((112 * r - 94 * g - 18 * b) >> shift + 2) + 129) & ~1


@kernel
def _listed_distances(queries: Array, rows: Array, vectors: Array, first: int, out: Array) -> None:
    """Squared distances to those of each query's sorted `rows` that `vectors` holds."""
    for i in range(len(queries)):
        query = queries[i]
        for j in range(np.searchsorted(rows[i], first), rows.shape[1]):
            if rows[i, j] - first >= len(vectors):
                break
            vector, total = vectors[rows[i, j] - first], i32(0)
            for d in range(len(query)):
                gap = i32(np.int16(np.int16(query[d]) - np.int16(vector[d])))
                total = i32(total + i32(gap * gap))
            out[i, j] = total


@kernel
def _offer(targets: Array, keys: Array, heaps: Array) -> None:
    """Put each key in its target's max-heap, in place of the greatest, if it is smaller."""
    size = heaps.shape[1]
    for i in range(len(keys)):
        heap, key = heaps[targets[i]], keys[i]
        if key >= heap[0]:
            continue
        at = 0
        while 2 * at + 1 < size:
            left = 2 * at + 1
            child = left + 1 if left + 1 < size and heap[left + 1] > heap[left] else left
            if heap[child] <= key:
                break
            heap[at] = heap[child]
            at = child
        heap[at] = key

"""Edge weights and the relaxed graph cut."""

import numpy as np

from cosal_dask.kernels.backend import Array
from cosal_dask.kernels.cpu.jit import HALF, ONE, ZERO, f32, falling_exp, kernel


@kernel
def contrast_weights(images: Array, weights: Array) -> None:
    height, width = images.shape[1:3]
    count = height * width
    planes = np.zeros((3, count + width), f32)
    for i in range(len(images)):
        rgb = images[i].ravel()
        for p in range(count):
            planes[0, p], planes[1, p], planes[2, p] = rgb[3 * p], rgb[3 * p + 1], rgb[3 * p + 2]
        for direction, offset in enumerate((1, width)):
            steps = weights[i, direction].ravel()
            red, green, blue = planes[0, offset:], planes[1, offset:], planes[2, offset:]
            for p in range(count):
                steps[p] = (planes[0, p] - red[p]) ** 2 + (planes[1, p] - green[p]) ** 2
                steps[p] += (planes[2, p] - blue[p]) ** 2
        weights[i, 0, :, -1] = weights[i, 1, -1] = 0
        steps, total = weights[i].ravel(), 0
        for p in range(len(steps)):
            total += np.int32(steps[p])
        beta = f32((2 * count - height - width) / (2 * max(total, 1)))
        for p in range(len(steps)):
            steps[p] = falling_exp(beta * steps[p])
        weights[i, 0, :, -1] = weights[i, 1, -1] = 0


@kernel
def relaxed_cut(costs: Array, weights: Array, scale: float, rounds: int, result: Array) -> None:
    """Chambolle and Pock's primal-dual iteration; the duals are flows along the edges."""
    width = costs.shape[2]
    count = costs.shape[1] * width
    leading = np.zeros(count + width, f32)
    flows = np.zeros((2, count + width), f32)
    right, below = leading[1:], leading[width:]
    rightward, downward = flows[0, width:], flows[1, width:]
    from_left, from_above = flows[0, width - 1 :], flows[1]
    for i in range(len(costs)):
        cost, labels = costs[i].ravel(), result[i].ravel()
        right_weight, down_weight = weights[i, 0].ravel(), weights[i, 1].ravel()
        flows[:] = 0
        for p in range(count):
            labels[p] = leading[p] = f32(cost[p] < 0)
        for _ in range(rounds):
            for p in range(count):
                limit = scale * right_weight[p]
                rightward[p] = min(max(rightward[p] + right[p] - leading[p], -limit), limit)
            for p in range(count):
                limit = scale * down_weight[p]
                downward[p] = min(max(downward[p] + below[p] - leading[p], -limit), limit)
            for p in range(count):
                outflow = rightward[p] - from_left[p] + downward[p] - from_above[p]
                moved = min(max(labels[p] + HALF**3 * (outflow - cost[p]), ZERO), ONE)
                leading[p] = moved + moved - labels[p]
                labels[p] = moved

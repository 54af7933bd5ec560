"""Edge weights and the relaxed graph cut."""

from typing import Any

import numpy as np

from cosal_dask.kernels.backend import Array
from cosal_dask.kernels.cpu.jit import LOG2_E, exp2, f32, helper, kernel
from cosal_dask.kernels.tables import CUT_UNIT

i16 = np.int16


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
        steps, total = weights[i].ravel(), np.int64(0)
        for p in range(len(steps)):
            total += np.int32(steps[p])
        beta = f32((2 * count - height - width) / (2 * max(int(total), 1)))
        for p in range(len(steps)):
            steps[p] = exp2(-LOG2_E * beta * steps[p])
        weights[i, 0, :, -1] = weights[i, 1, -1] = 0


@kernel
def relaxed_cut(
    costs: Array, weights: Array, scale: float, rounds: int, scratch: Array, masks: Array
) -> None:
    """Chambolle and Pock's primal-dual iteration, over-relaxed by 7/4; the duals are edge flows.

    Sixteen-bit fixed point is twice as fast as floats, and the same on both devices. The casts
    keep Numba from widening it.
    """
    width = costs.shape[2]
    count = costs.shape[1] * width
    cost, label = scratch[0, 0].ravel(), scratch[0, 1].ravel()
    limits = np.empty((2, count), i16)
    leading, flows = np.zeros(count + width, i16), np.empty((2, count + width), i16)
    rightward, downward = flows[0, width:], flows[1, width:]
    from_left, from_above = flows[0, width - 1 :], flows[1]
    for i in range(len(costs)):
        given, mask = costs[i].ravel(), masks[i].ravel()
        for p in range(count):
            cost[p] = np.int32(given[p] * f32(CUT_UNIT))
            label[p] = CUT_UNIT * (given[p] < 0)
        given, limit = weights[i].ravel(), limits.ravel()
        for p in range(2 * count):
            limit[p] = np.int32(given[p] * (scale * f32(CUT_UNIT)))
        flows[:] = 0
        for _ in range(rounds):
            for p in range(count):
                pull = i16(rightward[p] - from_left[p] + downward[p] - from_above[p] - cost[p] + 4)
                moved = min(max(i16(label[p] + i16(pull >> 3)), i16(0)), i16(CUT_UNIT))
                step = i16(moved - label[p])
                leading[p] = moved + step
                label[p] += _over_relaxed(step)
            _push(leading, leading[1:], limits[0], rightward)
            _push(leading, leading[width:], limits[1], downward)
        for p in range(count):
            mask[p] = label[p] > CUT_UNIT // 2


@helper
def _over_relaxed(step: Any) -> Any:
    return i16(step + step - i16(step >> 2))


@helper
def _push(here: Array, there: Array, limit: Array, flow: Array) -> None:
    for p in range(len(limit)):
        pushed = min(max(i16(flow[p] + there[p] - here[p]), i16(-limit[p])), limit[p])
        flow[p] += _over_relaxed(i16(pushed - flow[p]))

// Edge weights and the relaxed graph cut.

KERNEL contrast_weights(Tensor<u8> images, Tensor<float> weights) {
    __shared__ u64 total;
    const int height = images.shape[1], width = images.shape[2], count = height * width;
    const auto rgb = images[ITEM];
    const auto out = weights[ITEM];
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    u64 own = 0;
    EACH(j, 2 * count) {
        const int p = j % count, q = p + (j < count ? 1 : width);
        out[j] = -1;
        if (j < count ? q % width != 0 : q < count) {
            float step = 0;
            for (int d = 0; d < 3; ++d) step += square(rgb[3 * p + d] - rgb[3 * q + d]);
            out[j] = step, own += (u64)step;
        }
    }
    atomicAdd(&total, own);
    __syncthreads();
    const float beta = (2 * count - height - width) / (2 * fmaxf((float)total, 1.f));
    EACH(j, 2 * count) out[j] = out[j] < 0 ? 0 : floored_exp(-beta * out[j]);
}

__device__ inline int over_relaxed(int step) { return 2 * step - (step >> 2); }

KERNEL relaxed_cut(
    Tensor<float> costs, Tensor<float> weights, float scale, int rounds, Tensor<short> scratch,
    Tensor<u8> masks
) {
    const int width = costs.shape[2], count = costs.shape[1] * width;
    const auto work = scratch[ITEM];
    // Edges to the right come first in `limit` and `flow`, then edges downward.
    const Span<short> cost{&work[0], count}, label{&work[count], count};
    const Span<short> leading{&work[2 * count], count};
    const Span<short> limit{&work[3 * count], 2 * count}, flow{&work[5 * count], 2 * count};
    EACH(p, count) {
        cost[p] = (int)(costs[ITEM][p] * CUT_UNIT);
        label[p] = CUT_UNIT * (costs[ITEM][p] < 0);
    }
    EACH(e, 2 * count) limit[e] = (int)(weights[ITEM][e] * (scale * CUT_UNIT)), flow[e] = 0;
    for (int round = 0; round < rounds; ++round) {
        __syncthreads();
        EACH(p, count) {
            const int pull = flow[p] - (p > 0 ? flow[p - 1] : 0) + flow[count + p]
                - (p >= width ? flow[count + p - width] : 0) - cost[p] + 4;
            const int moved = clamp(label[p] + (pull >> 3), 0, CUT_UNIT), step = moved - label[p];
            leading[p] = moved + step;
            label[p] += over_relaxed(step);
        }
        __syncthreads();
        EACH(e, 2 * count) {
            const int p = e < count ? e : e - count, q = min(p + (e < count ? 1 : width), count - 1);
            const int pushed = clamp(flow[e] + leading[q] - leading[p], -limit[e], +limit[e]);
            flow[e] += over_relaxed(pushed - flow[e]);
        }
    }
    EACH(p, count) masks[ITEM][p] = label[p] > CUT_UNIT / 2;
}

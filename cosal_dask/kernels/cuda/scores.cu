// Putting rows of scores on a common scale. As array code, each would be a dozen launches or more.

// Every thread's value, combined in a fixed order and given to all of them.
template <class Combine>
__device__ float over_block(float value, Combine combine) {
    __shared__ Shared<float, THREADS> partial;
    partial[threadIdx.x] = value;
    __syncthreads();
    for (int half = THREADS / 2; half > 0; half /= 2) {
        if (threadIdx.x < half)
            partial[threadIdx.x] = combine(partial[threadIdx.x], partial[threadIdx.x + half]);
        __syncthreads();
    }
    value = partial[0];
    __syncthreads();
    return value;
}

__device__ float block_total(float value) {
    return over_block(value, [](float a, float b) { return a + b; });
}

__device__ float block_max(float value) {
    return over_block(value, [](float a, float b) { return fmaxf(a, b); });
}

KERNEL stretch(Tensor<float> rows, Tensor<float> result) {
    const auto row = rows[ITEM];
    float low = row[0], high = row[0];
    EACH(p, row.size) low = fminf(low, row[p]), high = fmaxf(high, row[p]);
    low = -block_max(-low), high = block_max(high);
    const float scale = high - low > 1e-3f * fabsf(high) ? 1 / (high - low + 1e-20f) : 0;
    EACH(p, row.size) result[ITEM][p] = (row[p] - low) * scale;
}

KERNEL with_length(Tensor<float> rows, float length, Tensor<float> result) {
    const auto row = rows[ITEM];
    float squares = 0;
    EACH(p, row.size) squares += square(row[p]);
    const float scale = length / sqrtf(block_total(squares) + 1e-12f);
    EACH(p, row.size) result[ITEM][p] = row[p] * scale;
}

KERNEL midway_threshold(Tensor<float> rows, float start, int rounds, Tensor<float> result) {
    const auto row = rows[ITEM];
    float threshold = start;
    for (int round = 0; round < rounds; ++round) {
        float count = 0, above = 0, below = 0;
        EACH(p, row.size) {
            if (row[p] > threshold) count += 1, above += row[p];
            else below += row[p];
        }
        count = block_total(count), above = block_total(above), below = block_total(below);
        threshold = (above / fmaxf(count, 1) + below / fmaxf(row.size - count, 1)) / 2;
    }
    if (threadIdx.x == 0) result[ITEM][0] = threshold;
}

KERNEL normal_scores(Tensor<float> cues, Tensor<float> weights, Tensor<float> result) {
    const auto cue = cues[ITEM], weight = weights[ITEM];
    double count = 0, mean = 0, squares = 0;  // or cues that are all alike would seem to differ
    for (int k = 0; k < cue.size; ++k) count += weight[k], mean += (double)weight[k] * cue[k];
    mean /= count;
    for (int k = 0; k < cue.size; ++k) squares += weight[k] * square(cue[k] - mean);
    EACH(k, cue.size) {
        const float z = weight[k] > 0 ? (cue[k] - mean) / (sqrtf(squares / count) + 1e-6f) : 0;
        result[ITEM][k] = 0.5f + 0.5f * erff(0.70710678f * z);
    }
}

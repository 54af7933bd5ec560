// The steps of K-means and SLIC, and soft assignment.

constexpr int MOST_LABELS = 256, MOST_DIMENSIONS = 9;

KERNEL nearest_centre(Tensor<u8> points, Tensor<float> centres, Tensor<u8> labels) {
    __shared__ Shared<float, MOST_LABELS * MOST_DIMENSIONS> centre;
    const int dimensions = points.shape[1], count = points.shape[2];
    EACH(j, centres[ITEM].size) centre[j] = centres[ITEM][j];
    __syncthreads();
    EACH(p, count) {
        // Loops of fixed length unroll, which keeps the point in registers.
        float point[MOST_DIMENSIONS], least = 1e30f;
        for (int d = 0; d < MOST_DIMENSIONS; ++d)
            point[d] = d < dimensions ? points[ITEM][d * count + p] : 0;
        int nearest = 0;
        for (int k = 0; k < centres.shape[1]; ++k) {
            float distance = 0;
            for (int d = 0; d < MOST_DIMENSIONS; ++d)
                if (d < dimensions) distance += square(point[d] - centre[k * dimensions + d]);
            if (distance < least) least = distance, nearest = k;
        }
        labels[ITEM][p] = nearest;
    }
}

KERNEL label_moments(Tensor<u8> labels, Tensor<u8> points, Tensor<long long> moments) {
    // Shared atomics are native in 32 bits only, so squared norms are added in two halves.
    __shared__ Shared<int, MOST_LABELS * (MOST_DIMENSIONS + 2)> totals;
    __shared__ Shared<int, MOST_LABELS> high_squares;
    const int dimensions = points.shape[1], count = points.shape[2], width = dimensions + 2;
    const auto out = moments[ITEM];
    EACH(j, out.size) totals[j] = 0;
    EACH(k, MOST_LABELS) high_squares[k] = 0;
    __syncthreads();
    EACH(p, count) {
        const int label = labels[ITEM][p];
        int squares = 0;
        atomicAdd(&totals[label * width], 1);
        for (int d = 0; d < dimensions; ++d) {
            const int value = points[ITEM][d * count + p];
            atomicAdd(&totals[label * width + 1 + d], value);
            squares += value * value;
        }
        atomicAdd(&totals[label * width + width - 1], squares & 1023);
        atomicAdd(&high_squares[label], squares >> 10);
    }
    __syncthreads();
    EACH(j, out.size)
        out[j] = totals[j] + (j % width == width - 1 ? 1024LL * high_squares[j / width] : 0);
}

KERNEL soft_assign(
    Tensor<u8> points, Tensor<float> centres, Tensor<float> variances, Tensor<float> values,
    Tensor<float> result
) {
    __shared__ Shared<float, MOST_LABELS * 4> centre;
    __shared__ Shared<float, MOST_LABELS> sharpness, log_height, value;
    const int count = points.shape[2], clusters = centres.shape[1];
    EACH(j, 4 * clusters) centre[j] = centres[ITEM][j];
    EACH(k, clusters) {
        const float variance = variances[ITEM][k];
        sharpness[k] = variance > 0 ? 0.5f / variance : 0;
        log_height[k] = variance > 0 ? -0.5f * logf(variance) : 0;
        value[k] = values[ITEM][k];
    }
    __syncthreads();
    EACH(p, count) {
        float point[4], weighted = 0, evidence = 0;
        for (int d = 0; d < 4; ++d) point[d] = points[ITEM][d * count + p];
        for (int k = 0; k < clusters; ++k) {
            if (sharpness[k] == 0) continue;
            float distance = 0;
            for (int d = 0; d < 4; ++d) distance += square(point[d] - centre[4 * k + d]);
            const float likelihood = floored_exp(log_height[k] - distance * sharpness[k]);
            weighted += likelihood * value[k];
            evidence += likelihood;
        }
        result[ITEM][p] = weighted / evidence;
    }
}

KERNEL slic_assign(
    Tensor<u8> lab, Tensor<float> centres, int grid, float position_weight, Tensor<u8> labels
) {
    __shared__ Shared<float, MOST_LABELS * 5> centre;
    const int side = lab.shape[2], count = side * side;
    EACH(j, 5 * grid * grid) centre[j] = centres[ITEM][j / 5 * centres.shape[2] + j % 5];
    __syncthreads();
    EACH(p, count) {
        const int y = p / side, x = p % side, row = y * grid / side, column = x * grid / side;
        float colour[3], least = 1e30f;
        for (int d = 0; d < 3; ++d) colour[d] = lab[ITEM][d * count + p];
        int nearest = 0;
        for (int c = 0; c < 9; ++c) {
            const int k = clamp(row + c / 3 - 1, 0, grid - 1) * grid
                + clamp(column + c % 3 - 1, 0, grid - 1);
            float distance = square(centre[5 * k + 3] - y) + square(centre[5 * k + 4] - x);
            distance *= position_weight;
            for (int d = 0; d < 3; ++d) distance += square(colour[d] - centre[5 * k + d]);
            if (distance < least) least = distance, nearest = k;
        }
        labels[ITEM][p] = nearest;
    }
}

KERNEL label_means(Tensor<float> moments, Tensor<float> means) {
    const int dimensions = means.shape[2], width = moments.shape[2];
    EACH(j, means[ITEM].size) {
        const int first = j / dimensions * width;
        const float size = moments[ITEM][first];
        if (size > 0) means[ITEM][j] = moments[ITEM][first + 1 + j % dimensions] / size;
    }
}

KERNEL farthest_points(Tensor<u8> points, Tensor<float> centres) {
    __shared__ Shared<int, THREADS> gap;
    const int dimensions = points.shape[1], count = points.shape[2];
    const auto point = points[ITEM];
    const auto centre = centres[ITEM];
    EACH(p, count) gap[p] = 1 << 30;
    EACH(d, dimensions) {
        int total = 0;
        for (int p = 0; p < count; ++p) total += point[d * count + p];
        centre[d] = total / count;
    }
    for (int k = 1; k < centres.shape[1]; ++k) {
        __syncthreads();
        EACH(p, count) {
            float distance = 0;
            for (int d = 0; d < dimensions; ++d)
                distance += square(point[d * count + p] - centre[(k - 1) * dimensions + d]);
            gap[p] = min(gap[p], (int)distance);
        }
        __syncthreads();
        EACH(d, dimensions) {
            int farthest = 0;
            for (int p = 1; p < count; ++p)
                if (gap[p] > gap[farthest]) farthest = p;
            centre[k * dimensions + d] = point[d * count + farthest];
        }
    }
}

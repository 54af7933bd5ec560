// Sums and distances between rows.

KERNEL dot(Tensor<float> matrices, Tensor<float> vectors, Tensor<float> result) {
    // Several threads share a long row, so that their loads are adjacent.
    __shared__ Shared<float, THREADS> partial;
    const int rows = matrices.shape[1], columns = matrices.shape[2];
    const int lanes = columns > 1024 ? 64 : columns > 16 ? 8 : 1, lane = threadIdx.x % lanes;
    const auto matrix = matrices[ITEM], vector = vectors[ITEM];
    for (int first = 0; first < rows; first += THREADS / lanes) {
        const int row = first + threadIdx.x / lanes;
        float total = 0;
        if (row < rows)
            for (int c = lane; c < columns; c += lanes) total += matrix[row * columns + c] * vector[c];
        partial[threadIdx.x] = total;
        __syncthreads();
        if (row < rows && lane == 0) {
            for (int other = 1; other < lanes; ++other) total += partial[threadIdx.x + other];
            result[ITEM][row] = total;
        }
        __syncthreads();
    }
}

KERNEL segment_sums(Tensor<int> starts, Tensor<int> counts, Tensor<float> rows, Tensor<float> sums) {
    const int start = starts[ITEM][0], stop = start + counts[ITEM][0];
    EACH(c, rows.shape[1]) {
        float total = 0;
        for (int r = start; r < stop; ++r) total += rows[r][c];
        sums[ITEM][c] = total;
    }
}

KERNEL chi_squared(
    Tensor<float> rows, Tensor<float> by_bin, Tensor<float> column_totals, Tensor<float> result
) {
    const int bins = rows.shape[2], columns = by_bin.shape[2];
    const auto left = rows[ITEM], right = by_bin[ITEM];
    EACH(j, rows.shape[1] * columns) {
        const int r = j / columns, c = j % columns;
        float shared = 0, row_total = 0;
        for (int w = 0; w < bins; ++w) {
            const float a = left[r * bins + w];
            if (a > 0) {
                const float b = right[w * columns + c];
                row_total += a;
                shared += a * b / (a + b);
            }
        }
        result[ITEM][j] = fmaxf(row_total + column_totals[ITEM][c] - 4 * shared, 0.f);
    }
}

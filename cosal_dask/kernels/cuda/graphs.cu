// Matching, SimRank and shortest paths between superpixels.

// The CPU kernel's Hungarian method, with a thread for each column and the same integer keys.
KERNEL best_matching(Tensor<float> gains, Tensor<int> columns) {
    constexpr int GAIN_STEPS = 1 << 16, UNREACHED = 1 << 30, NONE = 0x7fffffff;
    __shared__ Shared<int, THREADS> row_price, owner, column_of, came_from;
    __shared__ Shared<int, 3> nearest;  // used in turn, so that a step needs one barrier
    const int count = gains.shape[1], c = threadIdx.x;
    const auto gain = gains[ITEM];
    int column_price = 0, turn = 0;
    row_price[c] = 0, owner[c] = column_of[c] = -1;
    if (c < 3) nearest[c] = NONE;
    __syncthreads();
    for (int first = 0; first < count; ++first) {
        const int tag = c | (owner[c] >= 0 ? 256 : 0);
        int path = UNREACHED, row = first, length = 0, column = 0;
        bool closed = c >= count;
        while (row >= 0) {
            if (!closed) {
                const int cost = GAIN_STEPS - (int)(gain[row * count + c] * GAIN_STEPS);
                path = min(path, ((length - row_price[row] + cost - column_price) << 9) | row);
                atomicMin(&nearest[turn], (path & ~511) | tag);
            }
            if (c == 0) nearest[(turn + 1) % 3] = NONE;
            __syncthreads();
            column = nearest[turn] & 255, length = nearest[turn] >> 9;
            turn = (turn + 1) % 3;
            closed |= c == column;
            row = owner[column];
        }
        came_from[c] = path & 255;
        if (closed && c < count && c != column) {
            const int slack = length - (path >> 9);
            column_price -= slack;
            row_price[owner[c]] += slack;
        }
        __syncthreads();
        if (c == 0) {
            row_price[first] += length;
            while (column >= 0) {
                const int from = came_from[column], freed = column_of[from];
                owner[column] = from, column_of[from] = column, column = freed;
            }
        }
        __syncthreads();
    }
    if (c < count) columns[ITEM][c] = column_of[c];
}

KERNEL simrank(
    Tensor<float> graph, float decay, int rounds, Tensor<float> scratch, Tensor<float> scores
) {
    __shared__ Shared<int, 512> degrees;
    const int count = graph.shape[1], area = count * count;
    const auto edges = graph[ITEM], score = scores[ITEM], work = scratch[ITEM];
    // Edge e of node a is at [e * count + a] of these two.
    const Span<float> product{&work[0], area}, weights{&work[area], area};
    const Span<int> targets{(int*)&work[2 * area], area};
    EACH(a, count) {
        int degree = 0;
        float total = 0;
        for (int b = 0; b < count; ++b) {
            const float weight = edges[a * count + b];
            score[a * count + b] = a == b ? 1 : weight;
            if (weight != 0) {
                targets[degree * count + a] = b, weights[degree * count + a] = weight;
                ++degree, total += weight;
            }
        }
        for (int e = 0; e < degree; ++e) weights[e * count + a] /= total;
        degrees[a] = degree;
    }
    for (int round = 0; round < rounds; ++round) {
        __syncthreads();
        EACH(j, area) {
            const int a = j / count, b = j % count;
            float total = 0;
            for (int e = a; e < degrees[a] * count; e += count)
                total += weights[e] * score[targets[e] * count + b];
            product[j] = total;
        }
        __syncthreads();
        EACH(j, area) {
            const int a = j / count, b = j % count;
            float total = 0;
            for (int e = b; e < degrees[b] * count; e += count)
                total += weights[e] * product[a * count + targets[e]];
            score[j] = a == b ? 1 : decay * total;
        }
    }
}

// Floyd and Warshall. A round writes neither its own row nor its own column, so it needs no copy.
KERNEL shortest_paths(Tensor<float> distances) {
    const int count = distances.shape[1];
    const auto distance = distances[ITEM];
    for (int via = 0; via < count; ++via) {
        EACH(j, count * count) {
            const float detour = distance[j / count * count + via] + distance[via * count + j % count];
            if (detour < distance[j]) distance[j] = detour;
        }
        __syncthreads();
    }
}

// Colour, texture and per-pixel tables.

KERNEL lab(Tensor<u8> pixels, Tensor<int> srgb_curve, Tensor<int> lab_curve, Tensor<u8> planes) {
    const int count = pixels.shape[1];
    const auto rgb = pixels[ITEM], out = planes[ITEM];
    EACH(p, count) {
        const int r = srgb_curve[rgb[3 * p]][0];
        const int g = srgb_curve[rgb[3 * p + 1]][0];
        const int b = srgb_curve[rgb[3 * p + 2]][0];
        const int x = lab_curve[(1777 * r + 1541 * g + 778 * b + 2048) >> 12][0];
        const int y = lab_curve[(871 * r + 2929 * g + 296 * b + 2048) >> 12][0];
        const int z = lab_curve[(73 * r + 448 * g + 3575 * b + 2048) >> 12][0];
        out[p] = ((116 * y + 32768) >> 16) - 16;
        out[count + p] = ((500 * (x - y) + 32768) >> 16) + 128;
        out[2 * count + p] = ((200 * (y - z) + 32768) >> 16) + 128;
    }
}

KERNEL gabor_energy(Tensor<u8> grey, Tensor<float> taps, Tensor<float> energy) {
    constexpr int TAPS = 2 * GABOR_RADIUS + 1, SIDE = 64, PADDED = SIDE + TAPS - 1;
    __shared__ Shared<u16, PADDED * PADDED> padded;
    __shared__ Shared<float, PADDED * SIDE> rows;
    const int height = energy.shape[1], width = energy.shape[2], full = grey.shape[2];
    const int tall = height + TAPS - 1, wide = width + TAPS - 1;
    const auto image = grey[ITEM];
    const auto power = energy[ITEM];
    EACH(p, tall * wide) {
        const int y = clamp(p / wide - GABOR_RADIUS, 0, height - 1);
        const int at = 2 * (y * full + clamp(p % wide - GABOR_RADIUS, 0, width - 1));
        padded[p] = image[at] + image[at + 1] + image[at + full] + image[at + full + 1];
    }
    EACH(p, height * width) power[p] = 0;
    for (int filter = 0; filter < 2 * taps.shape[0]; ++filter) {
        const auto tap = taps[filter / 2];
        __syncthreads();
        EACH(p, tall * width) {
            const int at = p / width * wide + p % width;
            float total = 0;
            for (int t = 0; t < TAPS; ++t) total += tap[filter % 2 * TAPS + t] * padded[at + t];
            rows[p] = total / 4;
        }
        __syncthreads();
        EACH(p, height * width) {
            float real = 0, imaginary = 0;
            for (int t = 0; t < TAPS; ++t) {
                real += tap[2 * TAPS + t] * rows[p + t * width];
                imaginary += tap[3 * TAPS + t] * rows[p + t * width];
            }
            power[p] += real * real + imaginary * imaginary;
        }
    }
    EACH(p, height * width) power[p] = sqrtf(2 * power[p]);
}

KERNEL blur(Tensor<float> planes, Tensor<float> blurred) {
    const int height = planes.shape[1], width = planes.shape[2];
    const float taps[5] = {1, 4, 6, 4, 1};
    const auto in = planes[ITEM], out = blurred[ITEM];
    EACH(p, height * width) {
        float total = 0;
        for (int j = 0; j < 5; ++j) {
            const int row = clamp(p / width + j - 2, 0, height - 1) * width;
            for (int i = 0; i < 5; ++i)
                total += taps[j] * taps[i] * in[row + clamp(p % width + i - 2, 0, width - 1)];
        }
        out[p] = total / 256;
    }
}

KERNEL histogram(Tensor<u16> codes, Tensor<u8> weights, Tensor<int> counts) {
    const bool weighted = weights.shape[1] > 0;
    EACH(p, codes.shape[1])
        atomicAdd(&counts[ITEM][codes[ITEM][p]], weighted ? (int)weights[ITEM][p] : 1);
}

KERNEL lookup(Tensor<u16> codes, Tensor<float> table, Tensor<float> values) {
    EACH(p, codes.shape[1]) values[ITEM][p] = table[ITEM][codes[ITEM][p]];
}

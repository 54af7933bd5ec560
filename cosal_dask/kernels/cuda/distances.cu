// What descriptors are counted from.

__device__ inline int chroma_level(int value, int scale) {
    const int size = max(value, -value) << 8;
    const int steps = (size > 4 * scale) + (size > 13 * scale) + (size > 28 * scale) + (size > 55 * scale);
    return value > 0 ? 4 + steps : 4 - steps;
}

__device__ inline int luma_at(Span<u8> rgb, int p) {
    return (77 * rgb[3 * p] + 150 * rgb[3 * p + 1] + 29 * rgb[3 * p + 2]) >> 8;
}

__device__ inline int luma_step(Span<u8> rgb, int p, int centre) {
    const int step = luma_at(rgb, p) - centre;
    return (step > 5) + (step >= -5);
}

KERNEL pixel_codes(Tensor<u8> images, Tensor<u8> masks, Tensor<u16> codes) {
    const int height = masks.shape[1], width = masks.shape[2], n = masks.shape[0];
    // As one item for each kind of code of each image, so that offsets stay within an int.
    const Tensor<u16> planes = {codes.data, {3 * n, height, width, 1}};
    const auto rgb = images[ITEM];
    EACH(p, height * width) {
        const int r = rgb[3 * p], g = rgb[3 * p + 1], b = rgb[3 * p + 2], grey = luma_at(rgb, p);
        const int total = r + g + b + 30, y = p / width, x = p % width;
        const int hue = chroma_level(r - g, total) * 9 + chroma_level(r + g - 2 * b, 2 * total);
        const int above = luma_step(rgb, y > 0 ? p - width : p, grey);
        const int below = luma_step(rgb, y < height - 1 ? p + width : p, grey);
        const int left = luma_step(rgb, x > 0 ? p - 1 : p, grey);
        const int right = luma_step(rgb, x < width - 1 ? p + 1 : p, grey);
        planes[ITEM][p] = masks[ITEM][p] * 512 + (r >> 5) * 64 + (g >> 5) * 8 + (b >> 5);
        planes[n + ITEM][p] = (grey >> 6) * 81 + hue;
        planes[2 * n + ITEM][p] = above * 27 + below * 9 + left * 3 + right;
    }
}

KERNEL thumbnails(Tensor<u8> images, Tensor<u8> result) {
    const int side = result.shape[2], full = images.shape[2], factor = full / side, half = side / 2;
    int shift = 8;
    for (int rest = factor; rest > 1; rest /= 2) shift += 2;
    const auto rgb = images[ITEM], out = result[ITEM];
    EACH(cell, half * half) {
        int red = 0, green = 0, blue = 0;
        for (int corner = 0; corner < 4; ++corner) {
            const int y = cell / half * 2 + corner / 2, x = cell % half * 2 + corner % 2;
            int r = 0, g = 0, b = 0;
            for (int k = 0; k < factor * factor; ++k) {
                const int at = 3 * ((y * factor + k / factor) * full + x * factor + k % factor);
                r += rgb[at], g += rgb[at + 1], b += rgb[at + 2];
            }
            out[y * side + x] = (((66 * r + 129 * g + 25 * b) >> shift) + 18) & ~3;
            red += r, green += g, blue += b;
        }
        const int at = side * side + cell;
        out[at] = (((112 * blue - 38 * red - 74 * green) >> (shift + 2)) + 129) & ~1;
        out[at + half * half] = (((112 * red - 94 * green - 18 * blue) >> (shift + 2)) + 129) & ~1;
    }
}

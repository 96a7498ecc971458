/* The transforms of Winograd's F(4 x 4, 3 x 3), with a channel in each lane. Along one axis, six
   inputs become six numbers, one for each of the points 0, near, -near, far, -far and infinity. */

INLINE Vector plus_times(Vector x, float factor, Vector y) {
    return multiply_add(all(factor), y, x);
}

INLINE void at_points(Vector x[6]) {
    const float near = NEAR_POINT * NEAR_POINT, far = FAR_POINT * FAR_POINT;
    Vector near_even = plus_times(x[4], -far, x[2]), near_odd = plus_times(x[3], -far, x[1]);
    Vector far_even = plus_times(x[4], -near, x[2]), far_odd = plus_times(x[3], -near, x[1]);
    x[0] = plus_times(plus_times(x[4], -(near + far), x[2]), near * far, x[0]);
    x[5] = plus_times(plus_times(x[5], -(near + far), x[3]), near * far, x[1]);
    x[1] = plus_times(near_even, NEAR_POINT, near_odd);
    x[2] = plus_times(near_even, -NEAR_POINT, near_odd);
    x[3] = plus_times(far_even, FAR_POINT, far_odd);
    x[4] = plus_times(far_even, -FAR_POINT, far_odd);
}

/* The first four become the results. */
INLINE void from_points(Vector x[6]) {
    const float near = NEAR_POINT * NEAR_POINT, far = FAR_POINT * FAR_POINT;
    Vector near_even = x[1] + x[2], near_odd = (x[1] - x[2]) * NEAR_POINT;
    Vector far_even = x[3] + x[4], far_odd = (x[3] - x[4]) * FAR_POINT;
    x[0] += near_even + far_even;
    x[1] = near_odd + far_odd;
    x[2] = plus_times(near_even * near, far, far_even);
    x[3] = plus_times(plus_times(x[5], near, near_odd), far, far_odd);
}

INLINE void transform_lanes(const float *const *pixels, Size at, Size lanes, float *out,
                            Size plane) {
    Vector half[6][6], x[6];
    for (int column = 0; column < 6; column++) {
        UNROLLED for (int i = 0; i < 6; i++) x[i] = load_up_to(pixels[6 * i + column] + at, lanes);
        at_points(x);
        UNROLLED for (int i = 0; i < 6; i++) half[i][column] = x[i];
    }
    for (int row = 0; row < 6; row++) {
        UNROLLED for (int i = 0; i < 6; i++) x[i] = half[row][i];
        at_points(x);
        UNROLLED for (int i = 0; i < 6; i++) store(out + (6 * row + i) * plane + at, x[i]);
    }
}

/* It writes whole vectors. */
static void transform_inputs(const float *const pixels[36], Size channels, float *out, Size plane) {
    Size at = 0;
    for (; at + LANES <= channels; at += LANES) transform_lanes(pixels, at, LANES, out, plane);
    if (at < channels) transform_lanes(pixels, at, channels - at, out, plane);
}

/* It reads whole vectors. */
static int transform_outputs(const Outputs *given) {
    const Outputs tile = *given;
    Bits poison = {0};
    for (Size at = 0; at < tile.channels; at += LANES) {
        const Size lanes = tile.channels - at;
        Vector half[4][6], x[6], bias = tile.bias ? load_up_to(tile.bias + at, lanes) : all(0);
        for (int column = 0; column < 6; column++) {
            UNROLLED for (int i = 0; i < 6; i++)
                x[i] = load(tile.products + (6 * i + column) * tile.plane + at);
            from_points(x);
            UNROLLED for (int i = 0; i < 4; i++) half[i][column] = x[i];
        }
        for (int row = 0; row < tile.height; row++) {
            float *out = tile.out + row * tile.out_row * tile.channels + at;
            UNROLLED for (int i = 0; i < 6; i++) x[i] = half[row][i];
            from_points(x);
            UNROLLED for (int i = 0; i < 4; i++) if (i < tile.width) {
                poison |= (Bits)(x[i] - x[i]);
                store_up_to(out + i * tile.channels, lanes, x[i] + bias);
            }
        }
    }
    return add_lanes((Vector)poison) == 0;
}

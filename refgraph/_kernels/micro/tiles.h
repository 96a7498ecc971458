/* The innermost loops of matrix products, convolution and pooling. */

#define UNROLLED _Pragma("GCC unroll 8")

static Size tile_rows(Size width) { return ROWS(width / LANES); }

/* With constant counts, every sum lives in a register. Its terms are added in one fixed order. */
INLINE void multiply(const Tile *tile, const int rows, const int vectors) {
    const Size width = tile->width, last = tile->columns - (vectors - 1) * LANES;
    const float *weights = tile->weights, *ahead = tile->ahead;
    Vector sums[MOST_ROWS][VECTORS];
    UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++) {
        sums[r][v] = (Vector){0};
        if (tile->initial)
            sums[r][v] = load_up_to(tile->initial + r * tile->initial_stride + v * LANES,
                                    v == vectors - 1 ? last : LANES);
    }
    for (Size tap = 0; tap < tile->taps; tap++) {
        const float *from[MOST_ROWS];
        UNROLLED for (int r = 0; r < rows; r++) from[r] = tile->from[tap * MOST_ROWS + r];
        for (Size k = tile->skip, end = k + tile->depth; k < end; k++, weights += width, ahead += LANES) {
            __builtin_prefetch(ahead, 0, 2);
            Vector w[VECTORS];
            UNROLLED for (int v = 0; v < vectors; v++) w[v] = load(weights + v * LANES);
            UNROLLED for (int r = 0; r < rows; r++) {
                Vector x = all(from[r][k]);
                UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = multiply_add(x, w[v], sums[r][v]);
            }
        }
    }
    float *const out = tile->out;
    const Size stride = tile->out_stride;
    UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++)
        store_up_to(out + r * stride + v * LANES, v == vectors - 1 ? last : LANES, sums[r][v]);
}

#define EACH_SIZE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
#define EACH_HEIGHT(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v) X(7, v) X(8, v)
#define SIZED(r, v)                                     \
    static void multiply_##r##_##v(const Tile *tile) {  \
        if (v <= VECTORS && r <= ROWS(v)) multiply(tile, r, v); \
    }
#define NAMED(r, v) multiply_##r##_##v,

EACH_SIZE(SIZED)

static void product(const Tile *tile) {
    static void (*const sized[])(const Tile *) = {EACH_SIZE(NAMED)};
    sized[(tile->columns - 1) / LANES * MOST_ROWS + tile->rows - 1](tile);
}

/* Each column of the result comes from the same column of every tap. */
#define BY_COLUMN(name, start, next)                                                           \
    static void name(const Tile *tile) {                                                       \
        for (Size r = 0; r < tile->rows; r++)                                                  \
            for (Size c = 0, left = tile->columns; left > 0; c += LANES, left -= LANES) {      \
                Vector y = tile->initial ? load_up_to(tile->initial + c, left) : all(start);   \
                for (Size tap = 0; tap < tile->taps; tap++) {                                  \
                    Vector x = load_up_to(tile->from[tap * MOST_ROWS + r] + tile->skip + c, left); \
                    y = next;                                                                  \
                }                                                                              \
                store_up_to(tile->out + r * tile->out_stride + c, left, y);                    \
            }                                                                                  \
    }

BY_COLUMN(weighted_taps, 0, multiply_add(x, load(tile->weights + tap * tile->width + c), y))
BY_COLUMN(summed_taps, 0, y + x)
BY_COLUMN(largest_tap, -INFINITY, larger(y, x))

/* The innermost loops of matrix products, convolution and pooling. */

#define UNROLLED _Pragma("GCC unroll 8")

static Size tile_rows(UNUSED Size width) { return ROWS(width / LANES); }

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
        const Size end = tile->skip + tile->depth;
        for (Size k = tile->skip; k < end; k++, weights += width, ahead += LANES) {
            __builtin_prefetch(ahead, 0, 2);
            Vector w[VECTORS];
            UNROLLED for (int v = 0; v < vectors; v++) w[v] = load(weights + v * LANES);
            UNROLLED for (int r = 0; r < rows; r++) {
                Vector x = all(from[r][k]);
                UNROLLED for (int v = 0; v < vectors; v++)
                    sums[r][v] = multiply_add(x, w[v], sums[r][v]);
            }
        }
    }
    float *const out = tile->out;
    const Size stride = tile->out_stride;
    UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++)
        store_up_to(out + r * stride + v * LANES, v == vectors - 1 ? last : LANES, sums[r][v]);
}

/* A copy of the loop for each number of rows and vectors. Those that this path lacks are empty. */
#define EACH_SIZE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
#define EACH_HEIGHT(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v) X(7, v) X(8, v)
#define SIZED(r, v)                                             \
    static void multiply_##r##_##v(const Tile *tile) {          \
        if (v <= VECTORS && r <= ROWS(v)) multiply(tile, r, v); \
    }
#define NAMED(r, v) multiply_##r##_##v,

EACH_SIZE(SIZED)

static void product(const Tile *tile) {
    static void (*const sized[])(const Tile *) = {EACH_SIZE(NAMED)};
    sized[(tile->columns - 1) / LANES * MOST_ROWS + tile->rows - 1](tile);
}

typedef enum { WEIGHTED, SUMMED, LARGEST } Combining;

/* Each column of the result comes from the same column of every tap. Several rows go together, so
   that none waits for its own last term, and a weight is loaded once for all. */
INLINE void combine(const Tile *tile, const Combining how, Size row, const int rows, Size column,
                    const Size lanes) {
    const float *const *from = tile->from + row;
    const Size skip = tile->skip + column;
    Vector y[MOST_ROWS], start = all(how == LARGEST ? -INFINITY : 0);
    if (tile->initial) start = load_up_to(tile->initial + column, lanes);
    UNROLLED for (int r = 0; r < rows; r++) y[r] = start;
    for (Size tap = 0; tap < tile->taps; tap++, from += MOST_ROWS) {
        Vector w = how == WEIGHTED ? load(tile->weights + tap * tile->width + column) : all(0);
        UNROLLED for (int r = 0; r < rows; r++) {
            Vector x = load_up_to(from[r] + skip, lanes);
            if (how == WEIGHTED) y[r] = multiply_add(x, w, y[r]);
            else y[r] = how == SUMMED ? y[r] + x : larger(y[r], x);
        }
    }
    UNROLLED for (int r = 0; r < rows; r++)
        store_up_to(tile->out + (row + r) * tile->out_stride + column, lanes, y[r]);
}

INLINE void combine_rows(const Tile *tile, const Combining how, Size row, const int rows) {
    Size column = 0, left = tile->columns;
    for (; left >= LANES; column += LANES, left -= LANES)
        combine(tile, how, row, rows, column, LANES);
    if (left > 0) combine(tile, how, row, rows, column, left);
}

INLINE void combine_all(const Tile *tile, const Combining how) {
    Size row = tile->rows >= 6 ? 6 : 0;
    if (row) combine_rows(tile, how, 0, 6);
    for (; row < tile->rows; row++) combine_rows(tile, how, row, 1);
}

static void weighted_taps(const Tile *tile) { combine_all(tile, WEIGHTED); }
static void summed_taps(const Tile *tile) { combine_all(tile, SUMMED); }
static void largest_tap(const Tile *tile) { combine_all(tile, LARGEST); }

/* Products of operands that are not worth packing, such as a cache that one query reads once. */

/* As many sums as fit the registers. */
#define BLOCK_ROWS(vectors) (6 * VECTORS / (vectors) < 8 ? 6 * VECTORS / (vectors) : 8)

INLINE void block_tile(const Block *block, const float *left, const float *right, float *out,
                       const int rows, const int vectors) {
    const Size row = block->left.row, column = block->left.column, stride = block->out_stride;
    const Size step = block->right_step, apart = block->right_vector;
    Vector sums[8][4];
    UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++)
        sums[r][v] = block->adds ? load(out + r * stride + v * LANES) : all(0);
    for (Size k = block->depth; k; k--, left += column, right += step) {
        Vector x[8], w[4];
        /* The shorter side is the one that is kept in registers. */
        if (rows < vectors) {
            UNROLLED for (int r = 0; r < rows; r++) x[r] = all(left[r * row]);
            UNROLLED for (int v = 0; v < vectors; v++) {
                w[v] = load(right + v * apart);
                UNROLLED for (int r = 0; r < rows; r++)
                    sums[r][v] = multiply_add(x[r], w[v], sums[r][v]);
            }
        } else {
            UNROLLED for (int v = 0; v < vectors; v++) w[v] = load(right + v * apart);
            UNROLLED for (int r = 0; r < rows; r++) {
                x[r] = all(left[r * row]);
                UNROLLED for (int v = 0; v < vectors; v++)
                    sums[r][v] = multiply_add(x[r], w[v], sums[r][v]);
            }
        }
    }
    UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++)
        store(out + r * stride + v * LANES, sums[r][v]);
}

#define EACH_BLOCK(X) BLOCKS_OF(X, 1) BLOCKS_OF(X, 2) BLOCKS_OF(X, 3) BLOCKS_OF(X, 4)
#define BLOCKS_OF(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v) X(7, v) X(8, v)
#define SIZED_BLOCK(r, v)                                                                     \
    static void block_##r##_##v(const Block *given, Size vector, Size row, Size stop) {       \
        const Block block = *given; /* a copy, which no store can change */                   \
        for (; r <= BLOCK_ROWS(v) && row < stop; row += r)                                    \
            block_tile(&block, block.left.at + row * block.left.row,                          \
                       block.right + vector * block.right_vector,                             \
                       block.out + row * block.out_stride + vector * LANES, r, v);            \
    }
#define NAMED_BLOCK(r, v) block_##r##_##v,

EACH_BLOCK(SIZED_BLOCK)

static void multiply_block(const Block *block) {
    static void (*const sized[])(const Block *, Size, Size, Size) = {EACH_BLOCK(NAMED_BLOCK)};
    static const int heights[] = {BLOCK_ROWS(1), BLOCK_ROWS(2), BLOCK_ROWS(3), BLOCK_ROWS(4)};
    const Size rows = block->rows;
    const Size each = rows <= BLOCK_ROWS(4) ? 4 : rows <= BLOCK_ROWS(3) ? 3 : VECTORS;
    const Size groups = (block->vectors + each - 1) / each;
    for (Size group = 0; group < groups; group++) {
        Size first = (block->backwards ? groups - 1 - group : group) * each;
        Size vectors = block->vectors - first < each ? block->vectors - first : each;
        /* The tiles differ by one row at most, since a very low one is slow. */
        Size tiles = (rows + heights[vectors - 1] - 1) / heights[vectors - 1], low = rows / tiles;
        Size in_tall = rows % tiles * (low + 1);
        if (in_tall) sized[(vectors - 1) * 8 + low](block, first, 0, in_tall);
        sized[(vectors - 1) * 8 + low - 1](block, first, in_tall, rows);
    }
}

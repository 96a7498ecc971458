/* Products of operands that are not worth packing, such as a cache that one query reads once. */

/* As many sums as fit the registers. */
#define BLOCK_ROWS(vectors) (6 * VECTORS / (vectors) < 8 ? 6 * VECTORS / (vectors) : 8)

INLINE void block_tile(const Block *block, const int rows, const int vectors) {
    const Size row = block->left.row, column = block->left.column, stride = block->out_stride;
    const Size step = block->right_step, apart = block->right_vector;
    const float *left = block->left.at, *right = block->right;
    float *const out = block->out;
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
#define SIZED_BLOCK(r, v)                                \
    static void block_##r##_##v(const Block *block) {    \
        if (r <= BLOCK_ROWS(v)) block_tile(block, r, v); \
    }
#define NAMED_BLOCK(r, v) block_##r##_##v,

EACH_BLOCK(SIZED_BLOCK)

static void multiply_block(const Block *block) {
    static void (*const sized[])(const Block *) = {EACH_BLOCK(NAMED_BLOCK)};
    static const int heights[] = {BLOCK_ROWS(1), BLOCK_ROWS(2), BLOCK_ROWS(3), BLOCK_ROWS(4)};
    const Size each = block->rows <= BLOCK_ROWS(4) ? 4 : VECTORS;
    const Size groups = (block->vectors + each - 1) / each;
    Block tile = *block;
    for (Size group = 0; group < groups; group++) {
        Size first = (block->backwards ? groups - 1 - group : group) * each;
        Size vectors = block->vectors - first < each ? block->vectors - first : each;
        Size height = heights[vectors - 1];
        tile.right = block->right + first * block->right_vector;
        for (Size row = 0, rows; row < block->rows; row += rows) {
            Size rest = block->rows - row; /* two low tiles are faster than a full and a tiny one */
            rows = rest <= height ? rest : rest < 2 * height ? rest / 2 : height;
            tile.left.at = block->left.at + row * block->left.row;
            tile.out = block->out + row * block->out_stride + first * LANES;
            sized[(vectors - 1) * 8 + rows - 1](&tile);
        }
    }
}

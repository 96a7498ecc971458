/* Copies a matrix of four-byte elements, with any strides on either side. */

typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));

#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
typedef int32_t FourLanes __attribute__((vector_size(16)));
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (FourLanes){__VA_ARGS__})
#endif

INLINE void transpose_four(float *to, Size to_stride, const float *from, Size from_stride) {
    Four x[4];
    for (int i = 0; i < 4; i++) x[i] = *(const Four *)(from + i * from_stride);
    Four a = SHUFFLE(x[0], x[1], 0, 4, 1, 5), b = SHUFFLE(x[0], x[1], 2, 6, 3, 7);
    Four c = SHUFFLE(x[2], x[3], 0, 4, 1, 5), d = SHUFFLE(x[2], x[3], 2, 6, 3, 7);
    *(Four *)to = SHUFFLE(a, c, 0, 1, 4, 5);
    *(Four *)(to + to_stride) = SHUFFLE(a, c, 2, 3, 6, 7);
    *(Four *)(to + 2 * to_stride) = SHUFFLE(b, d, 0, 1, 4, 5);
    *(Four *)(to + 3 * to_stride) = SHUFFLE(b, d, 2, 3, 6, 7);
}

INLINE Grid moved(Grid x, Size rows, Size columns) {
    x.at += rows * x.row + columns * x.column;
    return x;
}

static void one_by_one(Size rows, Size columns, Grid to, Grid from) {
    for (Size row = 0; row < rows; row++)
        for (Size column = 0; column < columns; column++)
            *moved(to, row, column).at = *moved(from, row, column).at;
}

/* In strips of 16 columns, which fill cache lines on one side and keep few open on the other. */
static void transpose(Size rows, Size columns, Grid to, Grid from) {
    Size most_rows = rows & -4, most_columns = columns & -4;
    for (Size strip = 0; strip < most_columns; strip += 16)
        for (Size row = 0; row < most_rows; row += 4)
            for (Size column = strip; column < strip + 16 && column < most_columns; column += 4)
                transpose_four(moved(to, row, column).at, to.row,
                               moved(from, row, column).at, from.column);
    one_by_one(rows - most_rows, columns, moved(to, most_rows, 0), moved(from, most_rows, 0));
    one_by_one(most_rows, columns - most_columns, moved(to, 0, most_columns),
               moved(from, 0, most_columns));
}

static void copy(Size rows, Size columns, Grid to, Grid from) {
    if (rows > 1 && (columns == 1 || (to.row == 1 && to.column != 1))) {
        Size count = rows;
        rows = columns, columns = count;
        to = (Grid){to.at, to.column, to.row}, from = (Grid){from.at, from.column, from.row};
    }
    Size whole = columns & -LANES, rest = columns - whole;
    if (to.column == 1 && from.column == 1) {
        for (; rows; rows--, to.at += to.row, from.at += from.row) {
            for (Size i = 0; i < whole; i += LANES) store(to.at + i, load(from.at + i));
            if (rest) store_some(to.at + whole, rest, load_some(from.at + whole, rest));
        }
    } else if (to.column == 1 && from.column == 0) {
        for (; rows; rows--, to.at += to.row, from.at += from.row) {
            Vector x = (Vector)((Bits){0} + *(const int32_t *)from.at); /* it may be no float */
            for (Size i = 0; i < whole; i += LANES) store(to.at + i, x);
            if (rest) store_some(to.at + whole, rest, x);
        }
    } else if (to.column == 1 && from.row == 1) {
        transpose(rows, columns, to, from);
    } else {
        one_by_one(rows, columns, to, from);
    }
}

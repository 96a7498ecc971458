/* Functions of whole rows: reductions and softmax. */

INLINE Vector load_or(const float *at, Size count, float filler) {
    return count >= LANES ? load(at) : where(first_lanes(count), load_some(at, count), all(filler));
}

/* A long row is added in halves, so that its error grows only with the logarithm of its length. */
static float total(const float *x, Size count) {
    if (count > 256 * LANES) return total(x, count / 2) + total(x + count / 2, count - count / 2);
    Vector even = all(-0.0f), odd = even;
    for (; count >= 2 * LANES; count -= 2 * LANES, x += 2 * LANES) {
        even += load(x);
        odd += load(x + LANES);
    }
    for (; count > 0; count -= LANES, x += LANES) even += load_or(x, count, -0.0f);
    return add_lanes(even + odd);
}

/* With a `sign` of -1, the least. */
INLINE float extreme(const float *x, Size count, float sign) {
    Vector best = all(-INFINITY);
    for (Size i = 0; i < count; i += LANES)
        best = larger(best, sign * load_or(x + i, count - i, -sign * INFINITY));
    float top = greatest_lane(best);
    EACH_LANE(i) if (best[i] != best[i] || (best[i] == top && !signbit(best[i]))) top = best[i];
    return sign * top;
}

/* It may or may not give a NaN that is there. */
INLINE float greatest(const float *x, Size count) {
    Vector best = all(-INFINITY);
    for (; count >= LANES; count -= LANES, x += LANES) best = greater_or_second(load(x), best);
    return greatest_lane(count ? greater_or_second(load_or(x, count, -INFINITY), best) : best);
}

/* Stores exp(x - top) and gives their sum. A NaN in the row reaches that, whatever `top` is. */
INLINE float powers(const float *x, Size count, float top, float *out) {
    Vector sum = {0};
    for (; count >= LANES; count -= LANES, x += LANES, out += LANES) {
        Vector power = bounded_exp(load(x) - top);
        store(out, power);
        sum += power;
    }
    if (count) {
        Vector power = bounded_exp(load_or(x, count, -INFINITY) - top);
        store_some(out, count, power);
        sum += power;
    }
    return add_lanes(sum);
}

#define REDUCTION(name, expression)                                            \
    static void rows_##name(Size rows, Size count, float *out, const float *x) { \
        for (Size row = 0; row < rows; row++, x += count) out[row] = expression; \
    }

REDUCTION(ReduceSum, total(x, count))
REDUCTION(ReduceMean, total(x, count) / count)
REDUCTION(ReduceMax, extreme(x, count, 1))
REDUCTION(ReduceMin, extreme(x, count, -1))

/* Each pass takes several rows, so that the processor need not wait for the last pass's result. */
INLINE void softmax(Size rows, Size count, float *out, const float *x, int logarithm) {
    for (; rows > 0; rows -= MOST_ROWS, x += MOST_ROWS * count, out += MOST_ROWS * count) {
        float tops[MOST_ROWS], sums[MOST_ROWS];
        Size height = rows < MOST_ROWS ? rows : MOST_ROWS;
        for (Size r = 0; r < height; r++) tops[r] = greatest(x + r * count, count);
        for (Size r = 0; r < height; r++) sums[r] = powers(x + r * count, count, tops[r], out + r * count);
        for (Size r = 0; r < height; r++) {
            float by = logarithm ? logf(sums[r]) : 1 / sums[r];
            for (Size i = r * count, left = count; left > 0; i += LANES, left -= LANES)
                store_up_to(out + i, left,
                            logarithm ? load_up_to(x + i, left) - tops[r] - by : load_up_to(out + i, left) * by);
        }
    }
}

static void rows_Softmax(Size rows, Size count, float *out, const float *x) { softmax(rows, count, out, x, 0); }
static void rows_LogSoftmax(Size rows, Size count, float *out, const float *x) { softmax(rows, count, out, x, 1); }

static const RowFunction ROW_FUNCTIONS[] = {
    {"ReduceSum", rows_ReduceSum}, {"ReduceMean", rows_ReduceMean}, {"ReduceMax", rows_ReduceMax},
    {"ReduceMin", rows_ReduceMin}, {"Softmax", rows_Softmax},       {"LogSoftmax", rows_LogSoftmax},
    {0},
};

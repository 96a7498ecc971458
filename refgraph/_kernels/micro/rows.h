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

/* Each pass takes several rows, so that the processor need not wait for the last pass's result. */
INLINE void softmax(Size rows, Size count, float *out, const float *x, int logarithm) {
    for (; rows > 0; rows -= MOST_ROWS, x += MOST_ROWS * count, out += MOST_ROWS * count) {
        float tops[MOST_ROWS], sums[MOST_ROWS];
        Size height = rows < MOST_ROWS ? rows : MOST_ROWS;
        for (Size r = 0; r < height; r++) tops[r] = greatest(x + r * count, count);
        for (Size r = 0; r < height; r++)
            sums[r] = powers(x + r * count, count, tops[r], out + r * count);
        for (Size r = 0; r < height; r++) {
            float by = logarithm ? logf(sums[r]) : 1 / sums[r];
            for (Size i = r * count, left = count; left > 0; i += LANES, left -= LANES) {
                Vector y = load_up_to((logarithm ? x : out) + i, left);
                store_up_to(out + i, left, logarithm ? y - tops[r] - by : y * by);
            }
        }
    }
}

/* Rows abreast: each of the first `left` lanes has a row, whose elements are `pitch` apart. */

static Vector totals(const float *x, Size count, Size pitch, Size left) {
    Size half = count / 2;
    if (count > 256)
        return totals(x, half, pitch, left) + totals(x + half * pitch, count - half, pitch, left);
    Vector even = all(-0.0f), odd = even;
    for (; count >= 2; count -= 2, x += 2 * pitch) {
        even += load_up_to(x, left);
        odd += load_up_to(x + pitch, left);
    }
    return count ? even + odd + load_up_to(x, left) : even + odd;
}

INLINE Vector extremes(const float *x, Size count, Size pitch, Size left, float sign) {
    Vector even = sign * load_up_to(x, left), odd = even;
    for (Size i = count % 2; i < count; i += 2) {
        even = larger(even, sign * load_up_to(x + i * pitch, left));
        odd = larger(odd, sign * load_up_to(x + (i + 1) * pitch, left));
    }
    return sign * larger(even, odd);
}

INLINE void softmax_abreast(Size rows, Size count, float *out, const float *x, int logarithm) {
    for (Size left = rows; left > 0; left -= LANES, x += LANES, out += LANES) {
        Vector top = extremes(x, count, rows, left, 1);
        for (Size i = 0; i < count * rows; i += rows)
            store_up_to(out + i, left, bounded_exp(load_up_to(x + i, left) - top));
        Vector by = totals(out, count, rows, left);
        if (logarithm) EACH_LANE(i) by[i] = logf(by[i]);
        else by = 1 / by;
        for (Size i = 0; i < count * rows; i += rows) {
            Vector y = load_up_to((logarithm ? x : out) + i, left);
            store_up_to(out + i, left, logarithm ? y - top - by : y * by);
        }
    }
}

#define REDUCTION(name, of_one, of_several)                                         \
    static void rows_##name(Size rows, Size count, float *out, const float *x) {    \
        for (Size row = 0; row < rows; row++, x += count) out[row] = of_one;        \
    }                                                                               \
    static void abreast_##name(Size rows, Size count, float *out, const float *x) { \
        for (Size left = rows; left > 0; left -= LANES, x += LANES, out += LANES)   \
            store_up_to(out, left, of_several);                                     \
    }

#define SOFTMAX(name, logarithm)                                                    \
    static void rows_##name(Size rows, Size count, float *out, const float *x) {    \
        softmax(rows, count, out, x, logarithm);                                    \
    }                                                                               \
    static void abreast_##name(Size rows, Size count, float *out, const float *x) { \
        softmax_abreast(rows, count, out, x, logarithm);                            \
    }

REDUCTION(ReduceSum, total(x, count), totals(x, count, rows, left))
REDUCTION(ReduceMean, total(x, count) / count, totals(x, count, rows, left) / (float)count)
REDUCTION(ReduceMax, extreme(x, count, 1), extremes(x, count, rows, left, 1))
REDUCTION(ReduceMin, extreme(x, count, -1), extremes(x, count, rows, left, -1))
SOFTMAX(Softmax, 0)
SOFTMAX(LogSoftmax, 1)

/* On lanes of integers, in which `a` is the result so far and `b` the next element. */
#define OF_INTEGERS(name, Lane, expression)                                         \
    INLINE void fold_##name(Size rows, Size count, Lane *out, const Lane *x,        \
                            Size row, Size step) {                                  \
        for (; rows; rows--, x += row) {                                            \
            Lane a = x[0];                                                          \
            for (Size i = 1; i < count; i++) {                                      \
                Lane b = x[i * step];                                               \
                a = expression;                                                     \
            }                                                                       \
            *out++ = a;                                                             \
        }                                                                           \
    }                                                                               \
    static void rows_##name(Size rows, Size count, float *out, const float *x) {    \
        fold_##name(rows, count, (Lane *)out, (const Lane *)x, count, 1);           \
    }                                                                               \
    static void abreast_##name(Size rows, Size count, float *out, const float *x) { \
        fold_##name(rows, count, (Lane *)out, (const Lane *)x, 1, rows);            \
    }

OF_INTEGERS(IntReduceSum, uint32_t, a + b)
OF_INTEGERS(IntReduceMax, int32_t, a > b ? a : b)
OF_INTEGERS(IntReduceMin, int32_t, a < b ? a : b)
OF_INTEGERS(LongReduceSum, uint64_t, a + b)
OF_INTEGERS(LongReduceMax, int64_t, a > b ? a : b)
OF_INTEGERS(LongReduceMin, int64_t, a < b ? a : b)

#define BOTH(name) {#name, rows_##name, abreast_##name}
static const RowFunction ROW_FUNCTIONS[] = {
    BOTH(ReduceSum), BOTH(ReduceMean), BOTH(ReduceMax), BOTH(ReduceMin),
    BOTH(IntReduceSum), BOTH(IntReduceMax), BOTH(IntReduceMin),
    BOTH(LongReduceSum), BOTH(LongReduceMax), BOTH(LongReduceMin),
    BOTH(Softmax), BOTH(LogSoftmax), {0},
};

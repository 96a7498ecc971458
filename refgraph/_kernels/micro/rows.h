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
    Vector result = best;
    EACH_LANE(i) result = larger(result, all(best[i]));
    return sign * result[0];
}

/* Stores exp(x - top) and gives their sum. A NaN in the row reaches that, whatever `top` is. */
INLINE float powers(const float *x, Size count, float *out, float *top) {
    Vector best = all(-INFINITY), sum = {0};
    for (Size i = 0; i < count; i += LANES) {
        Vector one = load_or(x + i, count - i, -INFINITY);
        best = where(one > best, one, best);
    }
    *top = greatest_lane(best);
    for (Size i = 0; i < count; i += LANES) {
        Vector power = bounded_exp(load_or(x + i, count - i, -INFINITY) - *top);
        store_up_to(out + i, count - i, power);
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

static void rows_Softmax(Size rows, Size count, float *out, const float *x) {
    for (; rows; rows--, x += count, out += count) {
        float top, share = 1 / powers(x, count, out, &top);
        for (Size i = 0; i < count; i += LANES)
            store_up_to(out + i, count - i, share * load_up_to(out + i, count - i));
    }
}

static void rows_LogSoftmax(Size rows, Size count, float *out, const float *x) {
    for (; rows; rows--, x += count, out += count) {
        float top, logarithm = logf(powers(x, count, out, &top));
        for (Size i = 0; i < count; i += LANES)
            store_up_to(out + i, count - i, load_up_to(x + i, count - i) - top - logarithm);
    }
}

static const RowFunction ROW_FUNCTIONS[] = {
    {"ReduceSum", rows_ReduceSum}, {"ReduceMean", rows_ReduceMean}, {"ReduceMax", rows_ReduceMax},
    {"ReduceMin", rows_ReduceMin}, {"Softmax", rows_Softmax},       {"LogSoftmax", rows_LogSoftmax},
    {0},
};

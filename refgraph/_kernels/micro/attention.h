/* Attention, one block of keys at a time. Each query keeps its greatest score so far, and its sums
   are rescaled when that grows, so no more than a block of scores is ever stored. */
#include <float.h>

static void add_mask(const Queries *q, Size key, Size count, Grid to) {
    const float added[2] = {q->masked, 0};
    const Size step = q->mask_column;
    for (Size r = 0; r < q->rows; r++) {
        const char *mask = q->mask + (r * q->mask_row + key * step) * q->mask_bytes;
        float *out = moved(to, r, 0).at;
        if (q->mask_bytes == 1)
            for (Size i = 0; i < count; i++) out[i * to.column] += added[mask[i * step] != 0];
        else
            for (Size i = 0; i < count; i++)
                out[i * to.column] += added[((const int32_t *)mask)[i * step] > 0];
    }
}

/* What the bias and the mask add to the scores of `count` keys. */
static void write_biases(const Queries *q, Size key, Size count, Grid to) {
    static const float zero;
    copy(q->rows, count, to, q->bias.at ? moved(q->bias, 0, key) : (Grid){(float *)&zero, 0, 0});
    if (q->mask) add_mask(q, key, count, to);
}

INLINE Vector scores_of(Vector products, float scale, float softcap, const float *bias) {
    Vector scores = products * scale;
    if (softcap) scores = softcap * vector_tanh(scores / softcap);
    return bias ? scores + load(bias) : scores;
}

/* `bounded_exp` for x <= 0, where the power of two is always a float. */
INLINE Vector weight_of(Vector x) {
    const float rounder = 0x1.8p23f + 127, least = -87.3365402f;
    Vector r = at_least(x, least), exponent = multiply_add(r, all(1.44269502f), all(rounder));
    r = multiply_add(exponent - rounder, all(-0x1.62e4p-1f), r);
    r = multiply_add(exponent - rounder, all(-0x1.7f7d1cp-20f), r);
    Vector power = (Vector)(((Bits)exponent << 23) & ~(x < least));
    return multiply_add(exp_slope(r), r, all(1)) * power;
}

INLINE void prefetch_row(Grid x, Size row, Size size) {
    for (Size i = 0; i < size; i += 16) __builtin_prefetch(x.at + row * x.row + i);
}

/* An infinity or a NaN stays, and so reaches the result. */
INLINE Vector hidden_unless(Bits seen, Vector scores, float hidden) {
    return where(~seen & (scores < INFINITY), all(hidden), scores);
}

/* A position, counted from a block's first key. Far from the block it need not be exact. */
INLINE int32_t in_block(Size position) {
    return position < -1024 ? -1024 : position > 1024 ? 1024 : position;
}

INLINE Bits lane_numbers(void) {
    Bits numbers;
    EACH_LANE(i) numbers[i] = i;
    return numbers;
}

/* What turns a query's weighted sum into its result. */
INLINE float normaliser(const Queries *q, Size row, float top, float total) {
    if (total == 0) return q->blind_is_zero ? 0 : NAN;
    if (!q->sinks) return 1 / total;
    float lead = q->sinks[row * q->sink_stride] - top, lesser = expf(-fabsf(lead));
    return lead > 0 ? lesser / (total * lesser + 1) : 1 / (total + lesser);
}

/* Each query has a lane, so a softmax needs no sum across lanes, and neither the keys nor the
   values are packed. */
static int attend_abreast(const Queries *q, float *scratch) {
    const Size vectors = (q->rows + LANES - 1) / LANES, width = vectors * LANES;
    const float scale = q->scale, softcap = q->softcap;
    const int biased = q->bias.at || q->mask;
    float *queries = scratch, *sums = queries + q->size * width;
    float *scores = sums + q->value_size * width, *biases = scores + KEY_BLOCK * width;
    Vector tops[VECTORS], totals[VECTORS], poison = {0};
    if (q->rows < width) {
        for (Size i = 1; i <= q->size; i++) store(queries + i * width - LANES, all(0));
        for (Size i = 1; biased && i <= KEY_BLOCK; i++) store(biases + i * width - LANES, all(0));
    }
    copy(q->rows, q->size, (Grid){queries, 1, width}, q->queries);
    for (Size v = 0; v < vectors; v++) tops[v] = all(-FLT_MAX), totals[v] = all(0);
    for (Size key = q->first; key < q->stop; key += KEY_BLOCK) {
        const Size count = q->stop - key < KEY_BLOCK ? q->stop - key : KEY_BLOCK;
        const int32_t low = in_block(q->low - key), high = in_block(q->high - key);
        const int32_t limit = in_block(q->limit - key);
        const int hides = low + (q->rows - 1) * q->slope > 0 || high < count || limit < count;
        multiply_block(&(Block){count, vectors, q->size, moved(q->keys, key, 0), queries, width,
                                LANES, scores, width, 0, 0});
        if (biased) write_biases(q, key, count, (Grid){biases, 1, width});
        for (Size v = 0; v < vectors; v++) {
            const Bits shift = (lane_numbers() + (int32_t)(v * LANES)) * (int32_t)q->slope;
            Vector top = tops[v], total = {0}, found = {0};
            for (Size i = 0, at = v * LANES; i < count; i++, at += width) {
                Vector x = load(scores + at);
                found = (Vector)((Bits)found | (Bits)(x - x)); /* quicker than a chain of sums */
                x = scores_of(x, scale, softcap, biased ? biases + at : NULL);
                if (hides) {
                    Bits place = (int32_t)i - shift, seen = (place >= low) & (place < high);
                    x = hidden_unless(i < limit ? seen : (Bits){0}, x, q->hidden);
                }
                store(scores + at, x);
                top = greater_or_second(x, top);
            }
            for (Size i = 0, at = v * LANES; i < count; i++, at += width) {
                if (v == vectors - 1) prefetch_row(q->values, key + i, q->value_size);
                Vector power = weight_of(load(scores + at) - top);
                store(scores + at, power);
                total += power;
            }
            Vector fading = weight_of(tops[v] - top);
            for (Size at = v * LANES; key > q->first && at < q->value_size * width; at += width)
                store(sums + at, load(sums + at) * fading);
            tops[v] = top, totals[v] = multiply_add(totals[v], fading, total), poison += found;
        }
        Grid values = {moved(q->values, key, 0).at, q->values.column, q->values.row};
        multiply_block(&(Block){q->value_size, vectors, count, values, scores, width, LANES, sums,
                                width, key > q->first, 0});
    }
    for (Size v = 0; v < vectors; v++) {
        Vector by = {0};
        EACH_LANE(i) if (v * LANES + i < q->rows)
            by[i] = normaliser(q, v * LANES + i, tops[v][i], totals[v][i]);
        for (Size at = v * LANES; at < q->value_size * width; at += width) {
            store(sums + at, load(sums + at) * by);
            poison = with_poison_of(load(sums + at), poison);
        }
    }
    copy(q->rows, q->value_size, q->out, (Grid){sums, 1, width});
    return add_lanes(poison) == 0;
}

/* The products of a query with `count` keys, and then with the last again up to a whole vector. */
INLINE void dot_products(const float *query, Size size, Grid keys, Size count, float *out) {
    for (Size key = 0; key < (count + LANES - 1) / LANES * LANES; key += 4) {
        const float *from[4];
        union { Vector whole; Four parts[LANES / 4]; } sums[4];
        Four x[4];
        UNROLLED for (int j = 0; j < 4; j++) {
            from[j] = moved(keys, key + j < count ? key + j : count - 1, 0).at;
            sums[j].whole = all(0);
        }
        for (Size i = 0; i < size; i += LANES) UNROLLED for (int j = 0; j < 4; j++)
            sums[j].whole = multiply_add(load(query + i), load(from[j] + i), sums[j].whole);
        UNROLLED for (int j = 0; j < 4; j++) {
            x[j] = sums[j].parts[0];
            UNROLLED for (int part = 1; part < LANES / 4; part++) x[j] += sums[j].parts[part];
        }
        Four a = SHUFFLE(x[0], x[1], 0, 4, 1, 5) + SHUFFLE(x[0], x[1], 2, 6, 3, 7);
        Four b = SHUFFLE(x[2], x[3], 0, 4, 1, 5) + SHUFFLE(x[2], x[3], 2, 6, 3, 7);
        *(Four *)(out + key) = SHUFFLE(a, b, 0, 1, 4, 5) + SHUFFLE(a, b, 2, 3, 6, 7);
    }
}

/* For too few queries to fill a vector, as in decoding. Each key has a lane. */
static int attend_few(const Queries *q, float *scratch) {
    const Size size = q->value_size;
    const int biased = q->bias.at || q->mask;
    float *sums = scratch, *scores = sums + q->rows * size, *biases = scores + q->rows * KEY_BLOCK;
    float tops[LANES], totals[LANES];
    Vector poison = {0};
    for (Size r = 0; r < q->rows; r++) tops[r] = -FLT_MAX, totals[r] = 0;
    for (Size at = 0; biased && at < q->rows * KEY_BLOCK; at += LANES) store(biases + at, all(0));
    for (Size key = q->first; key < q->stop; key += KEY_BLOCK) {
        const Size count = q->stop - key < KEY_BLOCK ? q->stop - key : KEY_BLOCK;
        if (biased) write_biases(q, key, count, (Grid){biases, KEY_BLOCK, 1});
        for (Size r = 0; r < q->rows; r++) {
            const Size start = r * KEY_BLOCK, shift = r * q->slope - key;
            const Size end = q->high + shift < q->limit - key ? q->high + shift : q->limit - key;
            const int32_t low = in_block(q->low + shift), high = in_block(end);
            Vector greatest = all(tops[r]), total = {0};
            dot_products(moved(q->queries, r, 0).at, q->size, moved(q->keys, key, 0), count,
                         scores + start);
            for (Size i = 0; i < count; i += LANES) {
                Bits place = lane_numbers() + (int32_t)i;
                Vector x = load(scores + start + i);
                poison = with_poison_of(x, poison);
                x = scores_of(x, q->scale, q->softcap, biased ? biases + start + i : NULL);
                x = hidden_unless((place >= low) & (place < high), x, q->hidden);
                x = where(place < (int32_t)count, x, all(-INFINITY));
                store(scores + start + i, x);
                greatest = greater_or_second(x, greatest);
            }
            const float top = greatest_lane(greatest);
            for (Size at = start; at < start + count; at += LANES) {
                store(scores + at, weight_of(load(scores + at) - top));
                total += load(scores + at);
            }
            Vector fading = weight_of(all(tops[r] - top));
            for (Size at = r * size; key > q->first && at < (r + 1) * size; at += LANES)
                store(sums + at, load(sums + at) * fading);
            tops[r] = top, totals[r] = totals[r] * fading[0] + add_lanes(total);
        }
        multiply_block(&(Block){q->rows, size / LANES, count, {scores, KEY_BLOCK, 1},
                                moved(q->values, key, 0).at, q->values.row, LANES, sums, size,
                                key > q->first, 0});
    }
    for (Size r = 0; r < q->rows; r++) {
        const float by = normaliser(q, r, tops[r], totals[r]);
        for (Size at = r * size; at < (r + 1) * size; at += LANES) {
            store(sums + at, load(sums + at) * by);
            poison = with_poison_of(load(sums + at), poison);
        }
    }
    copy(q->rows, size, q->out, (Grid){sums, size, 1});
    return add_lanes(poison) == 0;
}

/* For up to VECTORS * LANES queries, and at least one key. `scratch` has that many floats for each
   element of a query and of a value, and for two blocks of keys. */
static int attend(const Queries *q, float *scratch) {
    int dense = q->queries.column == 1 && q->keys.column == 1 && q->values.column == 1;
    int whole = q->size % LANES == 0 && q->value_size % LANES == 0;
    return dense && whole && q->rows <= LANES / 2 ? attend_few(q, scratch)
                                                  : attend_abreast(q, scratch);
}

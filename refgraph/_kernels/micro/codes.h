/* Products of signed bytes with unsigned codes of 4 or 8 bits. Every integer sum is exact.

   A lane holds a word of one column's codes. A shift and a mask take a slice of them, as four bytes
   or as two int16, and one instruction multiplies those by as many numbers from a row of the left
   operand. That row is arranged beforehand, with a word for each slice. */
#include <string.h>

typedef uint16_t Shorts __attribute__((vector_size(4 * LANES)));

/* VNNI: adds to each sum the four products of its unsigned and its signed bytes. */
typedef Bits (*Vnni)(Bits sums, Bits codes, Bits x);

enum { EXACT_ROWS = 6, SCALED_ROWS = 4, RUN = 32, TRAILER = 2 };

/* Without VNNI, the instruction for bytes saturates at int16. So it serves only codes of 4 bits,
   where a half of a lane gets at most RUN / 2 * 15 * 127 = 30,480. */
INLINE int in_bytes(const Vnni vnni, UNUSED const int bits) {
#ifdef BYTE_PAIRS
    return vnni || bits == 4;
#else
    return vnni != NULL;
#endif
}

INLINE int slices_of(const Vnni vnni, const int bits) {
    return (in_bytes(vnni, bits) ? 8 : 16) / bits;
}

/* For each lane, the sum of the products of its two int16. */
INLINE Bits short_pairs(Bits a, Bits b) {
#ifdef SHORT_PAIRS
    return (Bits)SHORT_PAIRS(a, b);
#else
    Bits low_a = (Bits)((Words)a << 16) >> 16, low_b = (Bits)((Words)b << 16) >> 16;
    return low_a * low_b + (a >> 16) * (b >> 16);
#endif
}

INLINE Bits add_products(const Vnni vnni, UNUSED const int bits, Bits sums, Bits codes, Bits x) {
    if (vnni) return vnni(sums, codes, x);
#ifdef BYTE_PAIRS
    if (bits == 4) sums = (Bits)((Shorts)sums + (Shorts)BYTE_PAIRS(codes, x));
    else
#endif
        sums = (Bits)((Words)sums + (Words)short_pairs(codes, x));
#ifdef IN_REGISTER
    /* Or the compiler adds the products up in a tree, for which the registers do not suffice. */
    __asm__("" : IN_REGISTER(sums));
#endif
    return sums;
}

INLINE Bits totals_of(const Vnni vnni, const int bits, Bits sums) {
    return in_bytes(vnni, bits) && !vnni ? short_pairs(sums, (Bits){0} + 0x10001) : sums;
}

/* Adds the terms of one line of codes. A tile has several rows, or else several panels. */
INLINE void add_line(const Vnni vnni, const int bits, const int rows, const int streams,
                     Bits sums[][VECTORS], const char *line, Size gap, const int32_t *x,
                     Size stride) {
    const uint32_t mask = ((1 << bits) - 1) * (in_bytes(vnni, bits) ? 0x01010101u : 0x00010001u);
    EACH(s, streams) {
        fetch_ahead(line + s * gap, 4 * WIDTH);
        EACH(slice, slices_of(vnni, bits)) {
            Bits codes[VECTORS];
            EACH(v, VECTORS) {
                Words words = (Words)load((const float *)(line + s * gap) + v * LANES);
                Words shifted = (Words)((Shorts)words >> bits * slice);
                codes[v] = (Bits)(bits * (slice + 1) == 16 ? shifted : shifted & mask);
            }
            EACH(r, rows) EACH(v, VECTORS) sums[r + s][v] = add_products(
                vnni, bits, sums[r + s][v], codes[v], (Bits){0} + x[r * stride + slice]);
        }
    }
}

INLINE void store_columns(const CodeTile *tile, Size row, Size column, Vector x) {
    if (column < tile->columns)
        store_up_to(tile->out + row * tile->columns + column, tile->columns - column, x);
}

/* The sum of (x - p)(w - q) is that of x w, less p times that of w, less q times that of x - p. */
INLINE void exact_tile(const Vnni vnni, const CodeTile *tile, Size row, const int rows, Size panel,
                       const int streams, Size apart) {
    const Weights *w = tile->weights;
    const Size stride = tile->stride, gap = apart * w->panel_bytes;
    const char *line = w->panels + (tile->panel + panel) * w->panel_bytes;
    const int32_t *x = tile->rows + row * stride;
    Bits sums[EXACT_ROWS][VECTORS];
    EACH(i, rows * streams) EACH(v, VECTORS) sums[i][v] = (Bits){0};
    for (const int32_t *end = x + stride - TRAILER; x < end;
         x += slices_of(vnni, 8), line += 4 * WIDTH)
        add_line(vnni, 8, rows, streams, sums, line, gap, x, stride);
    EACH(s, streams) EACH(v, VECTORS) {
        const float *trailer = (const float *)(line + s * gap) + v * LANES;
        Words total = (Words)load(trailer), zero = (Words)load(trailer + WIDTH);
        EACH(r, rows) {
            const uint32_t *own = (const uint32_t *)x + r * stride;
            store_columns(tile, row + r, (panel + s * apart) * WIDTH + v * LANES,
                          (Vector)((Words)sums[r + s][v] - total * own[0] - zero * own[1]));
        }
    }
}

/* Each run of a row ends with its step and its negated sum, as floats. */
INLINE void scaled_tile(const Vnni vnni, const int bits, const CodeTile *tile, Size row,
                        const int rows, Size panel, const int streams, Size apart) {
    const Weights *w = tile->weights;
    const Size stride = tile->stride, gap = apart * w->panel_bytes, first = tile->panel + panel;
    const Size run = w->block < RUN ? w->block : RUN, runs = w->block / run;
    const char *line = w->panels + first * w->panel_bytes;
    const int32_t *x = tile->rows + row * stride;
    Vector results[SCALED_ROWS][VECTORS];
    EACH(i, rows * streams) EACH(v, VECTORS) results[i][v] = all(0);
    for (Size block = 0; block < w->blocks; block++)
        for (Size left = runs; left; left--, x += TRAILER) {
            Bits sums[SCALED_ROWS][VECTORS];
            EACH(i, rows * streams) EACH(v, VECTORS) sums[i][v] = (Bits){0};
            EACH(half, 2) if (!half || run == RUN) EACH(i, RUN / 2 * bits / 32) {
                add_line(vnni, bits, rows, streams, sums, line, gap, x, stride);
                x += slices_of(vnni, bits), line += 4 * WIDTH;
            }
            EACH(s, streams) EACH(v, VECTORS) {
                Scaling by = scaling_of(w, first + s * apart, block, v);
                if (v * LANES % 16 == 0)
                    __builtin_prefetch(w->scales + AHEAD / 8 + v * LANES +
                                       ((first + s * apart) * w->blocks + block) * WIDTH);
                EACH(r, rows) {
                    const float *own = (const float *)x + r * stride;
                    Vector sum = as_floats(totals_of(vnni, bits, sums[r + s][v]));
                    sum = multiply_add(by.zero, all(own[1]), sum) * by.scale;
                    results[r + s][v] = multiply_add(sum, all(own[0]), results[r + s][v]);
                }
            }
        }
    EACH(s, streams) EACH(r, rows) EACH(v, VECTORS)
        store_columns(tile, row + r, (panel + s * apart) * WIDTH + v * LANES, results[r + s][v]);
}

/* 0 bits stand for the exact product. */
INLINE void code_tile(const Vnni vnni, const int bits, const CodeTile *tile, Size row,
                      const int rows, Size panel, const int streams, Size apart) {
    if (!bits) exact_tile(vnni, tile, row, rows, panel, streams, apart);
    else if (rows <= SCALED_ROWS) scaled_tile(vnni, bits, tile, row, rows, panel, streams, apart);
}

INLINE void code_tiles(const Vnni vnni, const int bits, const CodeTile *tile) {
    const int height = bits ? SCALED_ROWS : EXACT_ROWS, streams = bits ? 2 : STREAMS;
    const Size panels = (tile->columns + WIDTH - 1) / WIDTH;
    const Size apart = tile->count == 1 ? panels / streams : 0;
    for (Size panel = 0; panel < apart; panel++)
        code_tile(vnni, bits, tile, 0, 1, panel, streams, apart);
    for (Size panel = apart * streams; panel < panels; panel++)
        for (Size row = 0; row < tile->count; row += height)
            switch (tile->count - row < height ? tile->count - row : height) {
#define OF_HEIGHT(rows) case rows: code_tile(vnni, bits, tile, row, rows, panel, 1, 0); break;
                OF_HEIGHT(1) OF_HEIGHT(2) OF_HEIGHT(3) OF_HEIGHT(4) OF_HEIGHT(5) OF_HEIGHT(6)
            }
}

typedef int8_t Sixteen __attribute__((vector_size(16), aligned(1), may_alias));
typedef int16_t SixteenShorts __attribute__((vector_size(32), aligned(2), may_alias));

#ifdef __clang__
#define SHUFFLE_BYTES(x, ...) __builtin_shufflevector(x, x, __VA_ARGS__)
#else
#define SHUFFLE_BYTES(x, ...) __builtin_shuffle(x, (Sixteen){__VA_ARGS__})
#endif

/* Puts 16 numbers in the order of their slices, and gives where they end. */
INLINE int32_t *arrange(const Vnni vnni, const int bits, const int8_t *x, int32_t *out) {
    Sixteen y = *(const Sixteen *)x;
    if (bits == 4 && in_bytes(vnni, bits))
        y = SHUFFLE_BYTES(y, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
    else if (bits == 4)
        y = SHUFFLE_BYTES(y, 0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15);
    else if (!in_bytes(vnni, bits))
        y = SHUFFLE_BYTES(y, 0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15);
    if (in_bytes(vnni, bits)) *(Sixteen *)out = y;
    else *(SixteenShorts *)out = __builtin_convertvector(y, SixteenShorts);
    return out + (in_bytes(vnni, bits) ? 4 : 8);
}

INLINE void arrange_exact(const Vnni vnni, const uint8_t *x, Size depth, uint8_t flip,
                          uint8_t zero, int32_t *out) {
    enum { PIECE = 512 };
    uint32_t sum = 0;
    for (Size k = 0; k < depth; k += PIECE) {
        int8_t piece[PIECE + 16];
        Size count = depth - k < PIECE ? depth - k : PIECE, i;
        for (i = 0; i < count; i++) sum += piece[i] = x[k + i] ^ flip;
        for (i = 0; i + 16 <= count; i += 16) out = arrange(vnni, 8, piece + i, out);
        if (i < count) {
            int32_t last[8], words = (count - i + 3) / 4 * slices_of(vnni, 8);
            memset(piece + count, 0, 16);
            arrange(vnni, 8, piece + i, last);
            memcpy(out, last, words * sizeof *out);
            out += words;
        }
    }
    out[0] = (int8_t)(zero ^ flip), out[1] = sum - (uint32_t)depth * out[0];
}

/* The low bytes of 16 lanes, each of which fits one. */
INLINE void narrow(const Bits x[16 / LANES], int8_t *out) {
#ifdef NARROW
    *(Sixteen *)out = (Sixteen)NARROW(x);
#else
    EACH(v, 16 / LANES) EACH_LANE(i) out[v * LANES + i] = x[v][i];
#endif
}

INLINE int32_t *arrange_run(const Vnni vnni, const int bits, const int run, const float *x,
                            float step, int32_t *out) {
    Vector sum = all(0), divisor = all(step == 0 ? 1 : step);
    EACH(half, run / 16) {
        Bits whole[16 / LANES];
        int8_t bytes[16];
        EACH(v, 16 / LANES) {
            Vector y = nearest(load(x + 16 * half + v * LANES) / divisor);
            y = less_or_second(greater_or_second(y, all(-127)), all(127));
            sum -= y, whole[v] = as_integers(y);
        }
        narrow(whole, bytes);
        out = arrange(vnni, bits, bytes, out);
    }
    ((float *)out)[0] = step, ((float *)out)[1] = add_lanes(sum);
    return out + TRAILER;
}

/* A NaN or an infinity in a block makes its step a NaN, and so the whole row of the result. */
INLINE float step_of(const float *x, Size count) {
    Vector top = all(0), flaws = all(0);
    for (Size k = 0; k < count; k += LANES) {
        Vector some = load_up_to(x + k, count - k);
        top = greater_or_second(magnitude(some), top), flaws += some * 0;
    }
    return greatest_lane(top) / 127 + add_lanes(flaws);
}

INLINE void arrange_scaled(const Vnni vnni, const int bits, const float *x, Size depth, Size block,
                           int32_t *out) {
    enum { AT_ONCE = 16 }; /* so that no division waits for its step */
    const Size run = block < RUN ? block : RUN;
    while (depth > 0) {
        float steps[AT_ONCE], last[RUN];
        int count = 0;
        for (Size k = 0; count < AT_ONCE && k < depth; k += block)
            steps[count++] = step_of(x + k, depth - k < block ? depth - k : block);
        for (int i = 0; i < count; i++)
            for (Size k = 0; k < block; k += run, x += run, depth -= run) {
                if (depth < run)
                    for (Size j = 0; j < run; j++) last[j] = j < depth ? x[j] : 0;
                const float *from = depth < run ? last : x;
                out = run == RUN ? arrange_run(vnni, bits, RUN, from, steps[i], out)
                                 : arrange_run(vnni, bits, RUN / 2, from, steps[i], out);
            }
    }
}

INLINE Size row_words(const Vnni vnni, int bits, Size depth, Size block) {
    if (!block) return (depth + 3) / 4 * slices_of(vnni, 8) + TRAILER;
    const Size run = block < RUN ? block : RUN, runs = (depth + block - 1) / block * (block / run);
    return runs * (run * bits / 32 * slices_of(vnni, bits) + TRAILER);
}

/* The table `name`, compiled with an instruction of VNNI or with NULL. */
#define CODE_KERNELS(name, vnni)                                                                 \
    static Size name##_row_words(int bits, Size depth, Size block) {                             \
        return row_words(vnni, bits, depth, block);                                              \
    }                                                                                            \
    static void name##_arrange_exact(const uint8_t *x, Size depth, uint8_t flip, uint8_t zero,   \
                                     int32_t *out) {                                             \
        arrange_exact(vnni, x, depth, flip, zero, out);                                          \
    }                                                                                            \
    static void name##_arrange_scaled(int bits, const float *x, Size depth, Size block,          \
                                      int32_t *out) {                                            \
        if (bits == 4) arrange_scaled(vnni, 4, x, depth, block, out);                            \
        else arrange_scaled(vnni, 8, x, depth, block, out);                                      \
    }                                                                                            \
    static void name##_exact(const CodeTile *tile) { code_tiles(vnni, 0, tile); }                \
    static void name##_scaled(const CodeTile *tile) {                                            \
        if (tile->weights->element == AS_UINT4) code_tiles(vnni, 4, tile);                       \
        else code_tiles(vnni, 8, tile);                                                          \
    }                                                                                            \
    static const CodeKernels name = {name##_row_words, name##_arrange_exact,                     \
                                     name##_arrange_scaled, name##_exact, name##_scaled};

CODE_KERNELS(WITHOUT_VNNI, NULL)

/* The least and the greatest of zero and `x`. A NaN makes both NaN. */
static void bounds_of(const float *x, Size count, float *bounds) {
    Vector low[2] = {0}, high[2] = {0};
    Bits flaws = {0};
#define TAKE(j, next) {                                                                   \
        Vector some = next;                                                               \
        low[j] = less_or_second(some, low[j]), high[j] = greater_or_second(some, high[j]); \
        flaws |= some != some;                                                            \
    }
    for (; count >= 2 * LANES; count -= 2 * LANES, x += 2 * LANES)
        EACH(j, 2) TAKE(j, load(x + j * LANES))
    for (; count > 0; count -= LANES, x += LANES) TAKE(0, load_up_to(x, count))
#undef TAKE
    float flaw = add_lanes((Vector)flaws);
    bounds[0] = flaw - greatest_lane(-less_or_second(low[0], low[1]));
    bounds[1] = flaw + greatest_lane(greater_or_second(high[0], high[1]));
}

INLINE void quantise_16(const float *x, float scale, float zero, uint8_t *out) {
    Bits codes[16 / LANES];
    int8_t bytes[16];
    EACH(v, 16 / LANES) {
        Vector steps = nearest(load(x + v * LANES) / scale) + (zero - 128);
        codes[v] = (Bits)saturated(steps, all(-128), all(127));
    }
    narrow(codes, bytes);
    *(Sixteen *)out = *(Sixteen *)bytes ^ (int8_t)-128;
}

static void quantise(const float *x, Size count, float scale, float zero, uint8_t *out) {
    for (; count >= 16; count -= 16, x += 16, out += 16) quantise_16(x, scale, zero, out);
    float last[16] = {0};
    uint8_t codes[16];
    memcpy(last, x, count * sizeof *x);
    quantise_16(last, scale, zero, codes);
    memcpy(out, codes, count);
}

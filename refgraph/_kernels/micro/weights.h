/* Products in float32 with weights that are stored in fewer bits, and products with one row. */

#define WIDTH (VECTORS * LANES)
#define EACH(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)

/* One row uses each weight once, so its speed is the memory's. That is highest when several
   places are read at a time, and each is asked for some bytes before it is needed. */
enum { STREAMS = 4, AHEAD = 512, CACHE_LINE = 64 };

INLINE void fetch_ahead(const char *at, const int bytes) {
    EACH(line, (bytes + CACHE_LINE - 1) / CACHE_LINE)
        __builtin_prefetch(at + AHEAD + line * CACHE_LINE);
}

INLINE int is_code(const Element element) { return element == AS_UINT4 || element == AS_UINT8; }

/* A panel is a list of lines, each with something for every column: one float, or a word of codes.
   These give how many weights that is, and the size of a line. */
INLINE int per_line(const Element element) {
    return element == AS_UINT4 ? 8 : element == AS_UINT8 ? 4 : 1;
}

INLINE int line_bytes(const Element element) {
    return (element == AS_FLOAT16 || element == AS_BFLOAT16 ? 2 : 4) * WIDTH;
}

/* What turns the codes of a block into weights. */
typedef struct {
    Vector scale, zero;
} Scaling;

INLINE Scaling scaling_of(const Weights *w, Size panel, Size block, int vector) {
    Size at = (panel * w->blocks + block) * WIDTH + vector * LANES;
    return (Scaling){load(w->scales + at), w->zeros ? load(w->zeros + at) : all(w->zero)};
}

INLINE Vector weights_in(const Element element, const char *line, int vector, int position,
                         Scaling by) {
    if (element == AS_FLOAT32) return load((const float *)line + vector * LANES);
    if (!is_code(element)) return from_halves(element, ((const Halves *)line)[vector]);
    const int bits = 32 / per_line(element);
    Words words = (Words)load((const float *)line + vector * LANES);
    return (as_floats((Bits)(words >> bits * position & ((1 << bits) - 1))) - by.zero) * by.scale;
}

INLINE void decode_as(const Element element, const Weights *w, Size panel, Size k, Size count,
                      float *out) {
    const int each = per_line(element);
    const char *line = w->panels + panel * w->panel_bytes + k / each * line_bytes(element);
    for (const Size end = k + count; k < end;) {
        Size stop = end;
        Scaling by[VECTORS] = {0};
        if (is_code(element)) {
            Size block = k / w->block;
            EACH(v, VECTORS) by[v] = scaling_of(w, panel, block, v);
            if ((block + 1) * w->block < end) stop = (block + 1) * w->block;
        }
        for (; k < stop; k += each, line += line_bytes(element), out += each * WIDTH)
            EACH(i, each) EACH(v, VECTORS)
                store(out + i * WIDTH + v * LANES, weights_in(element, line, v, i, by[v]));
    }
}

/* The panels are `apart` from each other. A sum gets its terms in the order that a tile has. */
INLINE void row_times_panels(const Element element, const Weights *w, const float *x, Size panel,
                             const int streams, Size apart, float *out, Size columns) {
    const int each = per_line(element);
    const Size depth = w->depth, gap = apart * w->panel_bytes;
    const char *line = w->panels + panel * w->panel_bytes;
    Vector sums[STREAMS][VECTORS] = {0};
    for (Size k = 0, block = 0; k < depth; block++) {
        Size stop = is_code(element) && k + w->block < depth ? k + w->block : depth;
        Scaling by[STREAMS][VECTORS] = {0};
        if (is_code(element))
            EACH(s, streams) EACH(v, VECTORS) by[s][v] = scaling_of(w, panel + s * apart, block, v);
#define TERM(i)                                                                                  \
    EACH(s, streams) EACH(v, VECTORS) sums[s][v] =                                               \
        multiply_add(all(x[k + i]), weights_in(element, line + s * gap, v, i, by[s][v]), sums[s][v])
        for (; k + each <= stop; k += each, line += line_bytes(element)) {
            EACH(s, streams) fetch_ahead(line + s * gap, line_bytes(element));
            EACH(i, each) TERM(i);
        }
        for (int i = 0; k + i < stop; i++) TERM(i);
#undef TERM
        k = stop;
    }
    EACH(s, streams) EACH(v, VECTORS) {
        Size at = s * apart * WIDTH + v * LANES;
        if (at < columns) store_up_to(out + at, columns - at, sums[s][v]);
    }
}

INLINE void row_times(const Element element, const Weights *w, const float *x, Size panel,
                      float *out, Size columns) {
    const int streams = is_code(element) ? 2 : STREAMS; /* codes need the registers */
    const Size panels = (columns + WIDTH - 1) / WIDTH, apart = panels / streams;
    for (Size i = 0; i < apart; i++)
        row_times_panels(element, w, x, panel + i, streams, apart, out + i * WIDTH,
                         columns - i * WIDTH);
    for (Size i = apart * streams; i < panels; i++)
        row_times_panels(element, w, x, panel + i, 1, 0, out + i * WIDTH, columns - i * WIDTH);
}

#define BY_ELEMENT(function, ...)                                \
    switch (w->element) {                                        \
    case AS_FLOAT16: function(AS_FLOAT16, __VA_ARGS__); break;   \
    case AS_BFLOAT16: function(AS_BFLOAT16, __VA_ARGS__); break; \
    case AS_UINT4: function(AS_UINT4, __VA_ARGS__); break;       \
    case AS_UINT8: function(AS_UINT8, __VA_ARGS__); break;       \
    default: function(AS_FLOAT32, __VA_ARGS__);                  \
    }

static void decode(const Weights *w, Size panel, Size k, Size count, float *out) {
    BY_ELEMENT(decode_as, w, panel, k, count, out)
}

static void one_row(const Weights *w, const float *x, Size panel, float *out, Size columns) {
    BY_ELEMENT(row_times, w, x, panel, out, columns)
}

/* Between the types that memory holds and the lanes that loops compute in: float for floats and
   truths, int32 for the integers that fit, and int64. */

typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint16_t Halves __attribute__((vector_size(2 * LANES), aligned(2), may_alias));

INLINE Bits widened(Halves x) {
#ifdef WIDEN
    return (Bits)WIDEN(x);
#else
    return __builtin_convertvector(x, Bits);
#endif
}

INLINE Vector as_floats(Bits x) { return __builtin_convertvector(x, Vector); }
INLINE Bits as_integers(Vector x) { return __builtin_convertvector(x, Bits); }
INLINE Bits either(Bits condition, Bits a, Bits b) { return (condition & a) | (~condition & b); }

/* To the nearest whole number, with ties to even. */
INLINE Vector nearest(Vector x) {
#ifdef NEAREST
    return NEAREST(x);
#else
    Vector size = magnitude(x);
    return where(size < 0x1p23f, with_sign_of((size + 0x1p23f) - 0x1p23f, x), x);
#endif
}

INLINE Vector from_float16(Halves x) {
#ifdef FROM_FLOAT16
    return FROM_FLOAT16(x);
#else
    Bits bits = widened(x), size = bits & 0x7fff;
    Bits normal = (size << 13) + (112 << 23) + ((size >= 0x7c00) & (112 << 23));
    Vector y = where(size < 0x400, as_floats(size) * 0x1p-24f, (Vector)normal);
    return with_sign_of(y, (Vector)((Words)bits << 16));
#endif
}

/* Here and for bfloat16, a finite number that rounds to an infinity counts as an overflow. */
INLINE Halves to_float16(Vector x) {
#ifdef TO_FLOAT16
    return (Halves)TO_FLOAT16(x);
#else
    /* In a sum with this, the last place is that of the float16. */
    Vector size = magnitude(x), clamped = at_most(at_least(size, 0x1p-14f), 0x1p16f);
    Vector large = (Vector)((Bits)clamped & 0x7f800000) * 0x1p13f;
    size = ((size + large) - large) * 0x1p112f * 0x1p-112f;
    Bits tiny = as_integers(where(size < 0x1p-14f, size, all(0)) * 0x1p24f);
    Bits bits = either(size < 0x1p-14f, tiny, ((Bits)size >> 13) - (112 << 10));
    bits = either(size < 0x1p16f, bits, 0x7c00 | ((x != x) & 0x200));
    return __builtin_convertvector(bits | ((Bits)x >> 16 & 0x8000), Halves);
#endif
}

INLINE Vector from_bfloat16(Halves x) { return (Vector)((Words)widened(x) << 16); }

INLINE Vector nearest_bfloat16(Vector x) {
    Vector y = (Vector)(((Words)x + 0x7fff + ((Words)x >> 16 & 1)) & 0xffff0000);
    Bits beyond = (magnitude(y) == INFINITY) | (x != x);
    return where(beyond, x, y) * where(beyond, all(2), all(1)); /* for the processor to note */
}

INLINE Halves to_bfloat16(Vector x) {
    return __builtin_convertvector((Words)nearest_bfloat16(x) >> 16, Halves);
}

INLINE Vector from_halves(const Element element, Halves x) {
    return element == AS_FLOAT16 ? from_float16(x) : from_bfloat16(x);
}

INLINE Halves to_halves(const Element element, Vector x) {
    return element == AS_FLOAT16 ? to_float16(x) : to_bfloat16(x);
}

INLINE void load_halves(const Element element, Size count, Size step, const uint16_t *from,
                        float *to) {
    Size i = 0;
    for (; step == 1 && i + LANES <= count; i += LANES)
        store(to + i, from_halves(element, *(const Halves *)(from + i)));
    for (; i < count; i += LANES) {
        uint16_t some[LANES] = {0};
        for (Size j = 0; j < LANES && i + j < count; j++) some[j] = from[(i + j) * step];
        store_up_to(to + i, count - i, from_halves(element, *(Halves *)some));
    }
}

INLINE void store_halves(const Element element, Size count, Size step, uint16_t *to,
                         const float *from) {
    Size i = 0;
    for (; step == 1 && i + LANES <= count; i += LANES)
        *(Halves *)(to + i) = to_halves(element, load(from + i));
    for (; i < count; i += LANES) {
        uint16_t some[LANES];
        *(Halves *)some = to_halves(element, load_up_to(from + i, count - i));
        for (Size j = 0; j < LANES && i + j < count; j++) to[(i + j) * step] = some[j];
    }
}

/* Each with its types in memory and in a lane, and how x is loaded and stored. NumPy takes any byte
   but 0 for true, and gives a 4-bit integer a byte whose high bits may be anything. */
#define WHOLE_ELEMENTS(X)                                                                  \
    X(AS_BOOL, uint8_t, float, x != 0, x != 0)                                             \
    X(AS_INT4, uint8_t, int32_t, ((x & 15) ^ 8) - 8, x & 15)                               \
    X(AS_UINT4, uint8_t, int32_t, x & 15, x & 15)                                          \
    X(AS_INT8, int8_t, int32_t, x, x) X(AS_UINT8, uint8_t, int32_t, x, x)                  \
    X(AS_INT16, int16_t, int32_t, x, x) X(AS_UINT16, uint16_t, int32_t, x, x)              \
    X(AS_INT64, int64_t, int64_t, x, x)

#define EACH_LINE(Stored, Lane, work)                                                      \
    for (Size line = 0; line < lines.count; line++) {                                      \
        Stored *restrict outside = (Stored *)memory + line * lines.stride;                 \
        Lane *restrict inside = (Lane *)held + line * lines.pitch;                         \
        work;                                                                              \
    }                                                                                      \
    break;

/* The compiler vectorises the first of the two loops. */
#define EACH_ELEMENT(work)                                                                 \
    if (lines.step == 1)                                                                   \
        for (Size i = 0, at = 0; i < lines.length; i++, at++) { work; }                    \
    else                                                                                   \
        for (Size i = 0, at = 0; i < lines.length; i++, at += lines.step) { work; }

#define LOADED(name, Stored, Lane, loaded, stored) \
    case name: EACH_LINE(Stored, Lane, EACH_ELEMENT(Stored x = outside[at]; inside[i] = loaded))
#define STORED(name, Stored, Lane, loaded, stored) \
    case name: EACH_LINE(Stored, Lane, EACH_ELEMENT(Lane x = inside[i]; outside[at] = stored))
#define OF_HALVES(name, function) \
    case name: EACH_LINE(uint16_t, float, function(name, lines.length, lines.step, outside, inside))

INLINE Lines joined(Lines lines) {
    if (lines.pitch != lines.length) return lines;
    if (lines.length == 1) return (Lines){1, lines.count, 0, 0, lines.stride};
    if (lines.stride != lines.length * lines.step) return lines;
    return (Lines){1, lines.count * lines.length, 0, 0, lines.step};
}

static void load_lines(Element element, Lines lines, void *memory, void *held) {
    lines = joined(lines);
    if (element != AS_FLOAT32 && element != AS_INT32 && element != AS_INT64) {
        /* What is repeated is converted once. */
        Size count = lines.stride ? lines.count : 1, length = lines.step ? lines.length : 1;
        if (count < lines.count || length < lines.length) {
            load_lines(element, (Lines){count, length, lines.pitch, lines.stride, lines.step},
                       memory, held);
            Grid whole = {held, lines.pitch, 1};
            if (length < lines.length)
                copy(count, lines.length, whole, (Grid){held, lines.pitch, 0});
            if (count < lines.count)
                copy(lines.count - 1, lines.length, moved(whole, 1, 0), (Grid){held, 0, 1});
            return;
        }
    }
    switch (element) {
        WHOLE_ELEMENTS(LOADED)
        OF_HALVES(AS_FLOAT16, load_halves)
        OF_HALVES(AS_BFLOAT16, load_halves)
    default:
        copy(lines.count, lines.length, (Grid){held, lines.pitch, 1},
             (Grid){memory, lines.stride, lines.step});
    }
}

static void store_lines(Element element, Lines lines, void *memory, void *held) {
    lines = joined(lines);
    switch (element) {
        WHOLE_ELEMENTS(STORED)
        OF_HALVES(AS_FLOAT16, store_halves)
        OF_HALVES(AS_BFLOAT16, store_halves)
    default:
        copy(lines.count, lines.length, (Grid){memory, lines.stride, lines.step},
             (Grid){held, lines.pitch, 1});
    }
}

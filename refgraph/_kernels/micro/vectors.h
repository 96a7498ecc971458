/* Vectors of LANES floats. A path may define the macros that have a plain version here. */
#include <math.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define UNUSED __attribute__((unused))
#define EACH_LANE(i) for (int i = 0; i < LANES; i++)

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef float Unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
/* A comparison gives all ones where it holds. */
typedef int32_t Bits __attribute__((vector_size(4 * LANES)));

INLINE Vector all(float x) { return x - (Vector){0}; }
INLINE Vector load(const float *at) { return *(const Unaligned *)at; }
INLINE void store(float *at, Vector x) { *(Unaligned *)at = x; }

INLINE Vector where(Bits condition, Vector a, Vector b) {
    return (Vector)((condition & (Bits)a) | (~condition & (Bits)b));
}

INLINE Bits first_lanes(Size count) {
    Bits numbers;
    EACH_LANE(i) numbers[i] = i;
    return numbers < (int32_t)count;
}

/* Neither touches memory past `count` floats. The other lanes are loaded as zeros. */
INLINE Vector load_some(const float *at, Size count) {
#ifdef LOAD_SOME
    return LOAD_SOME(at, count);
#else
    Vector x = {0};
    EACH_LANE(i) if (i < count) x[i] = at[i];
    return x;
#endif
}

INLINE void store_some(float *at, Size count, Vector x) {
#ifdef STORE_SOME
    STORE_SOME(at, count, x);
#else
    EACH_LANE(i) if (i < count) at[i] = x[i];
#endif
}

INLINE Vector load_up_to(const float *at, Size count) {
    return count >= LANES ? load(at) : load_some(at, count);
}

INLINE void store_up_to(float *at, Size count, Vector x) {
    count >= LANES ? store(at, x) : store_some(at, count, x);
}

INLINE Vector multiply_add(Vector a, Vector b, Vector c) {
#ifdef MULTIPLY_ADD
    return MULTIPLY_ADD(a, b, c);
#else
    return a * b + c;
#endif
}

/* Both give `b` if either is a NaN. */
INLINE Vector greater_or_second(Vector a, Vector b) {
#ifdef GREATER_OR_SECOND
    return GREATER_OR_SECOND(a, b);
#else
    return where(a > b, a, b);
#endif
}

INLINE Vector less_or_second(Vector a, Vector b) {
#ifdef LESS_OR_SECOND
    return LESS_OR_SECOND(a, b);
#else
    return where(a < b, a, b);
#endif
}

INLINE float add_lanes(Vector x) {
#ifdef ADD_LANES
    return ADD_LANES(x);
#else
    for (int half = LANES / 2; half; half /= 2)
        for (int i = 0; i < half; i++) x[i] += x[i + half];
    return x[0];
#endif
}

/* It may or may not give a NaN that is there. */
INLINE float greatest_lane(Vector x) {
#ifdef GREATEST_LANE
    return GREATEST_LANE(x);
#else
    float greatest = x[0];
    EACH_LANE(i) greatest = x[i] > greatest ? x[i] : greatest;
    return greatest;
#endif
}

INLINE Vector magnitude(Vector x) { return (Vector)((Bits)x & INT32_MAX); }

INLINE Vector with_sign_of(Vector size, Vector x) {
    return (Vector)((Bits)size | ((Bits)x & INT32_MIN));
}

/* As the reference has them: a NaN wins, and -0 is less than +0. */
INLINE Vector larger(Vector a, Vector b) {
    Bits one = (Bits)greater_or_second(a, b), other = (Bits)greater_or_second(b, a);
    /* They differ only for a NaN, whose bits survive, or for zeros of two signs. */
    return (Vector)((one | other) & (INT32_MAX | (one & other)));
}

INLINE Vector smaller(Vector a, Vector b) { return -larger(-a, -b); }

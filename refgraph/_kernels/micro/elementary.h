/* exp, tanh, sigmoid and erf on vectors: within 2.5 units of the last place, and erf within 6.

   The polynomials are minimax fits on the ranges given, with errors below a third of a rounding. */

#define POLYNOMIAL(x, ...) \
    horner(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

INLINE Vector horner(Vector x, const float *coefficients, int count) {
    Vector y = all(coefficients[0]);
#pragma GCC unroll 8
    for (int i = 1; i < count; i++) y = multiply_add(y, x, all(coefficients[i]));
    return y;
}

/* A NaN stays. */
INLINE Vector at_most(Vector x, float limit) { return less_or_second(all(limit), x); }
INLINE Vector at_least(Vector x, float limit) { return greater_or_second(all(limit), x); }

/* x times 2^n, for a whole n up to 128. */
INLINE Vector scaled(Vector x, Vector n) {
#ifdef SCALE
    return SCALE(x, n);
#else
    Bits whole = __builtin_convertvector(n, Bits), half = whole >> 1; /* 2^128 is no float */
    return x * (Vector)((half + 127) << 23) * (Vector)((whole - half + 127) << 23);
#endif
}

/* (exp(x) - 1) / x, for |x| <= 0.347. */
INLINE Vector exp_slope(Vector x) {
    return POLYNOMIAL(x, 0.00138144335f, 0.00836879667f, 0.0416683964f, 0.166665196f, 0.49999994f,
                      1);
}

/* For x up to 89. A result that would be subnormal is 0, as those are slow on some processors. */
INLINE Vector bounded_exp(Vector x) {
    const float rounder = 0x1.8p23f, least = -87.3365402f; /* the logarithm of the least normal */
    Vector r = at_least(x, least), n = multiply_add(r, all(1.44269502f), all(rounder)) - rounder;
    /* The first part of ln 2 is so short that its product is exact. Then |r| <= 0.347. */
    r = multiply_add(n, all(-0x1.62e4p-1f), r);
    r = multiply_add(n, all(-0x1.7f7d1cp-20f), r);
    return where(x < least, all(0), scaled(multiply_add(exp_slope(r), r, all(1)), n));
}

INLINE Vector vector_exp(Vector x) { return bounded_exp(at_most(x, 89)); }

INLINE Vector vector_elu(Vector x, Vector alpha) {
    Vector below = at_most(x, 0), near = at_least(below, -0.347f);
    Vector curve = where(below == near, near * exp_slope(near), bounded_exp(below) - 1);
    return where(x < 0, alpha * curve, x);
}

INLINE Vector vector_sigmoid(Vector x) {
    Vector e = bounded_exp(-magnitude(x));
    return where(x < 0, e, all(1)) / (1 + e);
}

INLINE Vector vector_tanh(Vector x) {
    Vector size = at_most(magnitude(x), 10), square = size * size;
    Vector p = POLYNOMIAL(square, -0.0057170447f, 0.0206505861f, -0.0537434965f, 0.133314908f,
                          -0.333332837f);
    Vector near = multiply_add(p * square, size, size), far = 1 - 2 / (1 + bounded_exp(2 * size));
    return with_sign_of(where(size < 0.625f, near, far), x);
}

/* From 3.925 on, it rounds to 1. */
INLINE Vector vector_erf(Vector x) {
    Vector size = at_most(magnitude(x), 3.925f), square = size * size;
    Vector p = POLYNOMIAL(square, 2.04602156e-06f, 0.000284845068f, 0.00377260521f, 0.0527694672f,
                          0.190595001f, 1.12837911f);
    Vector q = POLYNOMIAL(square, 3.80477941e-05f, 0.00116387173f, 0.0149833076f, 0.11418324f,
                          0.502243161f, 1);
    return with_sign_of(where(size == 3.925f, all(1), at_most(size * p / q, 1)), x);
}

INLINE Vector vector_sqrt(Vector x) {
    EACH_LANE(i) x[i] = sqrtf(x[i]);
    return x;
}

/* exp, tanh, erf and sigmoid on vectors. Each is within 2.5 units of float32's last place.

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
INLINE Vector at_most(Vector x, float limit) { return where(x > limit, all(limit), x); }

/* exp(x) / 2^n, where n is the integer nearest to x / ln 2. */
INLINE Vector exp_fraction(Vector x, Bits *n) {
    const float rounder = 0x1.8p23f; /* adding it leaves the integer in the last bits */
    Vector shifted = multiply_add(x, all(1.44269502f), all(rounder)), whole = shifted - rounder;
    *n = (Bits)shifted - (Bits)all(rounder);
    /* The first part of ln 2 is so short that its product is exact. |r| <= 0.347. */
    Vector r = multiply_add(whole, all(-0x1.62e4p-1f), x);
    r = multiply_add(whole, all(-0x1.7f7d1cp-20f), r);
    return POLYNOMIAL(r, 0.00138144335f, 0.00836879667f, 0.0416683964f, 0.166665196f, 0.49999994f, 1, 1);
}

INLINE Vector power_of_two(Bits n) { return (Vector)((n + 127) << 23); }

/* For x up to 88. A result that would be subnormal is 0, since those are slow on some processors. */
INLINE Vector bounded_exp(Vector x) {
    Bits n, vanishes = x < -87.3365402f;
    Vector fraction = exp_fraction((Vector)(~vanishes & (Bits)x), &n);
    return (Vector)(~vanishes & (Bits)(fraction * power_of_two(n)));
}

INLINE Vector vector_exp(Vector x) {
    Bits n, vanishes = x < -87.3365402f;
    Vector fraction = exp_fraction(at_most((Vector)(~vanishes & (Bits)x), 89), &n);
    /* In two steps, as 2^128 is no float. */
    return (Vector)(~vanishes & (Bits)(fraction * power_of_two(n >> 1) * power_of_two(n - (n >> 1))));
}

INLINE Vector vector_sigmoid(Vector x) {
    Vector e = bounded_exp(-magnitude(x));
    return where(x < 0, e, all(1)) / (1 + e);
}

INLINE Vector vector_tanh(Vector x) {
    Vector size = at_most(magnitude(x), 10), square = size * size;
    Vector p = POLYNOMIAL(square, -0.0057170447f, 0.0206505861f, -0.0537434965f, 0.133314908f, -0.333332837f);
    Vector near = multiply_add(p * square, size, size), far = 1 - 2 / (1 + bounded_exp(2 * size));
    return with_sign_of(where(size < 0.625f, near, far), x);
}

INLINE Vector vector_erf(Vector x) {
    Vector size = at_most(magnitude(x), 4);
    Vector p = POLYNOMIAL(size * size, 7.88912294e-05f, -0.000802084222f, 0.00518953567f,
                          -0.0268544443f, 0.112836003f, -0.37612626f, 0.128379166f);
    /* The logarithm of erfc, from 1 to 4. */
    Vector q = POLYNOMIAL(size, 0.00018557407f, -0.00293960795f, 0.0218053199f, -0.103037372f,
                          -0.638225675f, -1.12704003f, -0.000353718759f);
    Bits n;
    Vector fraction = exp_fraction(q, &n);
    return with_sign_of(where(size < 1, multiply_add(p, size, size), 1 - fraction * power_of_two(n)), x);
}

INLINE Vector vector_sqrt(Vector x) {
    EACH_LANE(i) x[i] = sqrtf(x[i]);
    return x;
}

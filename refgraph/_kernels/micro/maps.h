/* Elementwise functions over a run of elements. A truth is the float 0 or 1. A name is an
   operator's, after Int for lanes of int32 or Long for those of int64; or a dtype's, to round or
   wrap a lane to that. */

INLINE Vector truth(Bits x) { return (Vector)(x & (Bits)all(1)); }

INLINE Vector gelu(Vector x) {
    return x * multiply_add(vector_erf(x * 0.707106769f), all(0.5f), all(0.5f));
}

INLINE Vector tanh_gelu(Vector x) {
    return x * vector_sigmoid(1.59576917f * x * multiply_add(0.044715f * x, x, all(1)));
}

INLINE Vector in_16(Vector x) { return from_float16(to_float16(x)); }

INLINE Vector quantised(Vector x, Vector scale, Vector zero) {
    Vector steps = nearest(x / scale);
    return where(steps != steps, zero, steps + zero);
}

INLINE Vector saturated(Vector x, Vector low, Vector high) {
    return (Vector)as_integers(less_or_second(greater_or_second(x, low), high));
}

/* The low bits of a lane of int32, with their sign or without. */
INLINE Vector signed_bits(Vector x, int bits) {
    return (Vector)((Bits)((Words)x << (32 - bits)) >> (32 - bits));
}

INLINE Vector unsigned_bits(Vector x, int bits) { return (Vector)((Bits)x & ((1 << bits) - 1)); }

/* Cut off, and odd if that lost anything, so that rounding it further rounds only once. */
INLINE float odd_float(int64_t x) {
    uint64_t size = x < 0 ? -(uint64_t)x : (uint64_t)x;
    uint64_t last = (uint64_t)1 << (40 - __builtin_clzll(size | 1 << 23));
    if (size & (last - 1)) size = (size & -last) | last;
    return x < 0 ? -(float)size : (float)size;
}

/* Each table calls X with a name and an expression in the operands a, b and c. */
#define ON_VECTORS(X)                                                                      \
    X(Abs, magnitude(a)) X(Neg, -a) X(Sqrt, vector_sqrt(a)) X(Relu, at_least(a, 0) + 0)    \
    X(Exp, vector_exp(a)) X(Tanh, vector_tanh(a)) X(Erf, vector_erf(a))                    \
    X(Sigmoid, vector_sigmoid(a)) X(Elu, vector_elu(a, b))                                 \
    X(Gelu, gelu(a)) X(TanhGelu, tanh_gelu(a))                                             \
    X(Add, a + b) X(Sub, a - b) X(Mul, a * b) X(Div, a / b)                                \
    X(Max, larger(a, b)) X(Min, smaller(a, b))                                             \
    X(Sign, where(a > 0, all(1), where(a < 0, all(-1), magnitude(a))))                     \
    X(Equal, truth(a == b)) X(Less, truth(a < b)) X(LessOrEqual, truth(a <= b))            \
    X(Greater, truth(a > b)) X(GreaterOrEqual, truth(a >= b)) X(IsNaN, truth(a != a))      \
    X(And, a * b) X(Or, truth(a + b > 0)) X(Xor, truth(a != b)) X(Not, truth(a == 0))      \
    X(Truth, truth(a != 0)) X(Where, where(a != 0, b, c)) X(Same, a)           \
    X(Round, nearest(a)) X(float16, in_16(a)) X(Add_float16, in_16(a + b))                   \
    X(Sub_float16, in_16(a - b)) X(Mul_float16, in_16(a * b)) X(Div_float16, in_16(a / b))    \
    X(bfloat16, nearest_bfloat16(a)) X(Quantise, quantised(a, b, c))                       \
    X(Saturate, saturated(a, b, c)) X(Dequantise, (as_floats((Bits)a) - c) * b)

/* Unsigned arithmetic wraps around. */
#define ON_INTS(X)                                                                         \
    X(IntAdd, (Vector)((Words)a + (Words)b)) X(IntSub, (Vector)((Words)a - (Words)b))      \
    X(IntMul, (Vector)((Words)a * (Words)b)) X(IntNeg, (Vector)(-(Words)a))                \
    X(IntAbs, where((Bits)a < 0, (Vector)(-(Words)a), a))                                  \
    X(IntMax, where((Bits)a > (Bits)b, a, b)) X(IntMin, where((Bits)a < (Bits)b, a, b))    \
    X(IntEqual, truth((Bits)a == (Bits)b)) X(IntLess, truth((Bits)a < (Bits)b))            \
    X(IntLessOrEqual, truth((Bits)a <= (Bits)b)) X(IntGreater, truth((Bits)a > (Bits)b))   \
    X(IntGreaterOrEqual, truth((Bits)a >= (Bits)b)) X(IntWhere, where(a != 0, b, c))       \
    X(IntToFloat, as_floats((Bits)a))                                                      \
    X(int4, signed_bits(a, 4)) X(int8, signed_bits(a, 8)) X(int16, signed_bits(a, 16))     \
    X(uint4, unsigned_bits(a, 4)) X(uint8, unsigned_bits(a, 8)) X(uint16, unsigned_bits(a, 16))

#define FROM_LIBM(X)                                                                       \
    X(Floor, floorf(a)) X(Ceil, ceilf(a)) X(Log, logf(a))                                  \
    X(Log1p, log1pf(a)) X(Expm1, expm1f(a)) X(Pow, powf(a, b))                             \
    X(Sin, sinf(a)) X(Cos, cosf(a)) X(Tan, tanf(a))                                        \
    X(Asin, asinf(a)) X(Acos, acosf(a)) X(Atan, atanf(a)) X(Sinh, sinhf(a))                \
    X(Cosh, coshf(a)) X(Asinh, asinhf(a)) X(Acosh, acoshf(a)) X(Atanh, atanhf(a))          \
    X(Softplus, (a > 0 ? a : 0) + log1pf(expf(-fabsf(a))))

/* Each with the lanes of its result and of its first operand. */
#define ON_LONGS(X)                                                                        \
    X(LongAdd, int64_t, uint64_t, a + b) X(LongSub, int64_t, uint64_t, a - b)              \
    X(LongMul, int64_t, uint64_t, a * b) X(LongNeg, int64_t, uint64_t, -a)                 \
    X(LongAbs, int64_t, int64_t, a < 0 ? -(uint64_t)a : (uint64_t)a)                       \
    X(LongMax, int64_t, int64_t, a > b ? a : b) X(LongMin, int64_t, int64_t, a < b ? a : b) \
    X(LongEqual, float, int64_t, a == b) X(LongLess, float, int64_t, a < b)                \
    X(LongLessOrEqual, float, int64_t, a <= b) X(LongGreater, float, int64_t, a > b)       \
    X(LongGreaterOrEqual, float, int64_t, a >= b) X(LongWhere, int64_t, float, a ? b : c)  \
    X(LongToFloat, float, int64_t, a) X(LongToOddFloat, float, int64_t, odd_float(a))      \
    X(FloatToLong, int64_t, float, fabsf(a) < 0x1p63f || a == -0x1p63f ? (int64_t)a : 0)   \
    X(IntToLong, int64_t, int32_t, a) X(LongToInt, int32_t, int64_t, a)

/* The compiler drops the loads of operands that an expression does not use. */
#define VECTOR_MAP(name, expression)                                                       \
    INLINE Vector apply_##name(Vector a, UNUSED Vector b, UNUSED Vector c) {               \
        return expression;                                                                 \
    }                                                                                      \
    static void map_##name(Size count, void *result, const Source *in) {                   \
        const float *a = in[0].at, *b = in[1].at, *c = in[2].at;                           \
        Size da = in[0].step * LANES, db = in[1].step * LANES, dc = in[2].step * LANES;    \
        float *out = result;                                                               \
        for (; count >= LANES; count -= LANES, out += LANES, a += da, b += db, c += dc)    \
            store(out, apply_##name(load(a), load(b), load(c)));                           \
        if (count)                                                                         \
            store_some(out, count, apply_##name(load_some(a, count), load_some(b, count),  \
                                                load_some(c, count)));                     \
    }

#define SCALAR_MAP(name, Out, First, Others, expression)                                   \
    static void map_##name(Size count, void *out, const Source *in) {                      \
        const Source x = in[0], y = in[1], z = in[2];                                      \
        for (Size i = 0; i < count; i++) {                                                 \
            First a = ((const First *)x.at)[i * x.step];                                   \
            UNUSED Others b = ((const Others *)y.at)[i * y.step];                          \
            UNUSED Others c = ((const Others *)z.at)[i * z.step];                          \
            ((Out *)out)[i] = expression;                                                  \
        }                                                                                  \
    }

#define LIBM_MAP(name, expression) SCALAR_MAP(name, float, float, float, expression)
#define INTEGER_MAP(name, Out, First, expression) SCALAR_MAP(name, Out, First, int64_t, expression)

ON_VECTORS(VECTOR_MAP)
FROM_LIBM(LIBM_MAP)
ON_INTS(VECTOR_MAP)
ON_LONGS(INTEGER_MAP)

#define LISTED(name, ...) {#name, map_##name},
static const Map MAPS[] = {
    ON_VECTORS(LISTED) FROM_LIBM(LISTED) ON_INTS(LISTED) ON_LONGS(LISTED){0},
};

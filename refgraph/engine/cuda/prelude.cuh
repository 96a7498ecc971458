// What every generated kernel may use. It includes no header, so NVRTC alone can compile it.

#define INLINE __device__ __forceinline__

typedef unsigned long long Wide;  // integers wrap around in it, where signed ones may not

#define INFINITE __uint_as_float(0x7f800000)
#define NOT_A_NUMBER __uint_as_float(0x7fc00000)

// A 16-bit float is only stored. In a register it is a float.

struct Half { unsigned short bits; };
struct BFloat { unsigned short bits; };

#ifdef __CUDACC_RTC__
INLINE float from_half(unsigned short bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

INLINE unsigned short to_half(float x) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
#endif

template <class T> INLINE T widened(T x) { return x; }
INLINE float widened(Half x) { return from_half(x.bits); }
INLINE float widened(BFloat x) { return __uint_as_float((unsigned)x.bits << 16); }

template <class T, class From> INLINE T narrowed(From x) { return (T)x; }
template <> INLINE Half narrowed<Half, float>(float x) { return {to_half(x)}; }
template <> INLINE BFloat narrowed<BFloat, float>(float x) {
    const unsigned bits = __float_as_uint(x), half_way = 0x7fff + (bits >> 16 & 1);
    return {(unsigned short)(x != x ? 0x7fc0 : (bits + half_way) >> 16)};
}

// A float that rounds to 16 bits as `x` would: an inexact one gets an odd last bit, and is no tie.
INLINE float off_ties(double x) {
    const float near = (float)x;
    if (near == x || x != x) return near;
    return __uint_as_float((__float_as_uint(near) - (fabs((double)near) > fabs(x))) | 1);
}

// Neighbouring elements, which one instruction moves.
template <class T, int COUNT> struct alignas(sizeof(T) * COUNT) Pack { T at[COUNT]; };

template <int COUNT, class T> INLINE Pack<T, COUNT> load(const T& first) {
    return *(const Pack<T, COUNT>*)__builtin_assume_aligned(&first, sizeof(T) * COUNT);
}

template <int COUNT, class T> INLINE void store(T& first, Pack<T, COUNT> pack) {
    *(Pack<T, COUNT>*)__builtin_assume_aligned(&first, sizeof(T) * COUNT) = pack;
}

template <class T> INLINE bool is_finite(T x) { return fabs(x) < INFINITE; }

// Notes in `spilled` a result that is out of range although the operands are not.
template <class T, class... Operands> INLINE T checked(bool& spilled, T result, Operands... x) {
    spilled |= !is_finite(result) & (is_finite(x) & ...);
    return result;
}

// A NaN wins, and -0 is below 0.
template <class T> INLINE T larger(T a, T b) {
    return a > b || a != a || (a == b && copysign((T)1, a) > 0) ? a : b;
}

template <class T> INLINE T smaller(T a, T b) {
    return a < b || a != a || (a == b && copysign((T)1, a) < 0) ? a : b;
}

template <class T> INLINE T sigmoid(T x) { return 1 / (1 + exp(-x)); }

template <class T> INLINE T gelu(T x) {
    return x * ((T)0.5 + (T)0.5 * erf(x * (T)0.7071067811865476));
}

template <class T> INLINE T tanh_gelu(T x) {
    return x * sigmoid((T)1.5957691216057308 * x * (1 + (T)0.044715 * x * x));
}

// Combines the `x` of each THREADS neighbouring threads, and gives all of them the result. More
// than a warp's 32 have to be a whole block. Each `combine` gets shared memory of its own.
template <int THREADS, class T, class Combine> INLINE T across(T x, Combine combine) {
#pragma unroll
    for (int distance = (THREADS < 32 ? THREADS : 32) / 2; distance; distance /= 2)
        x = combine(x, (T)__shfl_xor_sync(0xffffffff, +x, distance));
    if constexpr (THREADS > 32) {
        __shared__ T warps[THREADS / 32];
        if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = x;
        __syncthreads();
        x = across<THREADS / 32>(warps[threadIdx.x % (THREADS / 32)], combine);
    }
    return x;
}

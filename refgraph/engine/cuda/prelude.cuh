// What every generated kernel may use. It includes no header, so NVRTC alone can compile it.

#define INLINE __device__ __forceinline__
#define CALLED __device__ __noinline__

typedef long long Index;
typedef unsigned long long Wide;  // integers wrap around in it, where signed ones may not

enum { BLOCK = 256, WARP = 32 };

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

// Positions. A GPU divides in software, and 32 bits several times as fast as 64.

INLINE Index thread_number() { return (Index)blockIdx.x * BLOCK + threadIdx.x; }
INLINE Index least(Index a, Index b) { return a < b ? a : b; }

CALLED Index quotient(Index a, Index b) {
    return (a | b) >> 32 ? a / b : (unsigned)a / (unsigned)b;
}

// Takes the last coordinate off a row-major position.
INLINE Index take(Index& position, Index size) {
    const Index whole = position;
    position = whole < size ? 0 : quotient(whole, size);
    return whole - position * size;
}

// Of a row-major position. Sizes and strides follow from the last axis on; the first needs no size.
INLINE Index offset(Index position, Index stride) { return position * stride; }

template <class... Outer>
CALLED Index offset(Index position, Index size, Index stride, Outer... outer) {
    const Index last = take(position, size);
    return last * stride + (position ? offset(position, outer...) : 0);
}

// A thread takes a pack of elements, which lie `step` apart, and of which the first `valid` exist.
// One instruction moves them if they are neighbours and aligned.

template <class T, int COUNT> struct alignas(sizeof(T) * COUNT) Pack { T at[COUNT]; };

template <int COUNT, class T> INLINE bool is_packed(const T* first, Index step, int valid) {
    return step == 1 && valid == COUNT && (Wide)first % (sizeof(T) * COUNT) == 0;
}

// These two are calls, or the compiler would merge both ways into the slower one.

template <int COUNT, class T>
CALLED Pack<T, COUNT> load_apart(const T* first, Index step, int valid) {
    Pack<T, COUNT> pack;
#pragma unroll
    for (int j = 0; j < COUNT; j++) pack.at[j] = first[j < valid ? j * step : 0];
    return pack;
}

template <int COUNT, class T>
CALLED void store_apart(T* first, Index step, int valid, Pack<T, COUNT> pack) {
#pragma unroll
    for (int j = 0; j < COUNT; j++)
        if (j < valid) first[j * step] = pack.at[j];
}

template <int COUNT, class T> INLINE Pack<T, COUNT> load(const T* first, Index step, int valid) {
    if (!is_packed<COUNT>(first, step, valid)) return load_apart<COUNT>(first, step, valid);
    return *(const Pack<T, COUNT>*)__builtin_assume_aligned(first, sizeof(T) * COUNT);
}

template <int COUNT, class T>
INLINE void store(T* first, Index step, int valid, Pack<T, COUNT> pack) {
    if (!is_packed<COUNT>(first, step, valid)) return store_apart(first, step, valid, pack);
    *(Pack<T, COUNT>*)__builtin_assume_aligned(first, sizeof(T) * COUNT) = pack;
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

// The order of a sort, in which a NaN is above all numbers.
template <class T> INLINE bool below(T a, T b) { return a < b || (a == a && b != b); }

template <class T> INLINE T sigmoid(T x) { return 1 / (1 + exp(-x)); }

template <class T> INLINE T gelu(T x) {
    return x * ((T)0.5 + (T)0.5 * erf(x * (T)0.7071067811865476));
}

template <class T> INLINE T tanh_gelu(T x) {
    return x * sigmoid((T)1.5957691216057308 * x * (1 + (T)0.044715 * x * x));
}

// Combines the `x` of a team of neighbouring threads, a power of two, and gives all of them the
// result. The whole block has to get here. Each `combine` gets shared memory of its own.
template <class T, class Combine> INLINE T across(T x, int team, Combine combine) {
#pragma unroll 1
    for (int distance = least(team, WARP) / 2; distance; distance /= 2)
        x = combine(x, (T)__shfl_xor_sync(0xffffffff, +x, distance));
    if (team <= WARP) return x;
    __shared__ T warps[BLOCK / WARP];
    if (threadIdx.x % WARP == 0) warps[threadIdx.x / WARP] = x;
    __syncthreads();
    const int first = (threadIdx.x & -team) / WARP;
    x = warps[first];
#pragma unroll 1
    for (int i = 1; i < team / WARP; i++) x = combine(x, warps[first + i]);
    return x;
}

// Enough of CUDA to run the generated kernels on the host, for tests only.
//
// Blocks run one after another. The threads of a block are coroutines, and each runs until it
// finishes or meets the others, at a barrier or a shuffle.

#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(threads)
#define __shared__ static

enum Fault { NONE, MISALIGNED, DIVERGED };
static Fault fault;

struct Position { unsigned x; };
static Position threadIdx, blockIdx;

// A GPU faults on a vector access that is not aligned, and the host would not.
static void* aligned(const void* address, unsigned long bytes) {
    if ((unsigned long)address % bytes) fault = MISALIGNED;
    return (void*)address;
}
#define __builtin_assume_aligned aligned

template <class To, class From> static To same_bits(From x) {
    To y;
    __builtin_memcpy(&y, &x, sizeof y);
    return y;
}
static float __uint_as_float(unsigned x) { return same_bits<float>(x); }
static double __longlong_as_double(long long x) { return same_bits<double>(x); }
static unsigned __float_as_uint(float x) { return same_bits<unsigned>(x); }

// By arithmetic, since older compilers have no 16-bit float.
static float from_half(unsigned short bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = __builtin_ldexpf(fraction + (exponent ? 1024 : 0), (exponent ? exponent : 1) - 25);
    if (exponent == 31) size = fraction ? __builtin_nanf("") : __builtin_inff();
    return bits >> 15 ? -size : size;
}

static unsigned short to_half(float x) {
    const unsigned sign = __float_as_uint(x) >> 31 << 15;
    const float size = __builtin_fabsf(x);
    if (!(size < 65520)) return sign | (x == x ? 0x7c00 : 0x7fff);
    const int exponent = size < 0x1p-14f ? -14 : __builtin_ilogbf(size);
    return sign | ((exponent + 14) << 10) + (int)__builtin_rintf(__builtin_ldexpf(size, 10 - exponent));
}

namespace library {
#define UNARY(name)                                                \
    inline float name(float x) { return __builtin_##name##f(x); } \
    inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name)                                                           \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
    inline double name(double x, double y) { return __builtin_##name(x, y); }
UNARY(sqrt) UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(erf) UNARY(fabs)
UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(sin) UNARY(cos) UNARY(tan)
UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh)
UNARY(asinh) UNARY(acosh) UNARY(atanh) BINARY(pow) BINARY(fmax) BINARY(copysign)
}
using namespace library;

enum { MOST_THREADS = 256, STACK = 1 << 15 };
static ucontext_t scheduler, contexts[MOST_THREADS];
static char stacks[MOST_THREADS][STACK];
static unsigned long long offered[2][MOST_THREADS];
static unsigned meetings, finished;
static void (*entry)(void**);
static void** arguments;

static void __syncthreads() { swapcontext(&contexts[threadIdx.x], &scheduler); }

// Two sets of offers take turns, since a thread may make its next before the others have read.
template <class T> static T __shfl_xor_sync(unsigned, T x, int distance) {
    unsigned long long* offers = offered[meetings % 2];
    __builtin_memcpy(&offers[threadIdx.x], &x, sizeof x);
    __syncthreads();
    __builtin_memcpy(&x, &offers[threadIdx.x / 32 * 32 + (threadIdx.x ^ distance) % 32], sizeof x);
    return x;
}

static void thread() {
    entry(arguments);
    finished++;
}

static void run_together(unsigned threads) {
    for (unsigned i = 0; i < threads; i++) {
        getcontext(&contexts[i]);
        contexts[i].uc_stack.ss_sp = stacks[i];
        contexts[i].uc_stack.ss_size = STACK;
        contexts[i].uc_link = &scheduler;
        makecontext(&contexts[i], thread, 0);
    }
    // The last thread goes first, so that no kernel can lean on the usual order.
    for (meetings = finished = 0; !finished; meetings++)
        for (threadIdx.x = threads; threadIdx.x--;) swapcontext(&scheduler, &contexts[threadIdx.x]);
    if (finished != threads) fault = DIVERGED;
}

extern "C" int launch(void (*kernel)(void**), void** given, unsigned blocks, unsigned threads,
                      int meets) {
    entry = kernel, arguments = given, fault = NONE;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        if (meets) run_together(threads);
        else for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) kernel(given);
    return fault;
}

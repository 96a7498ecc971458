#include "path.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <math.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma")
#endif

#define NAME "avx2"
#define LANES 8
#define VECTORS 2
#define ROWS(vectors) ((vectors) == 2 ? 6 : 8)
#define MULTIPLY_ADD _mm256_fmadd_ps
#define LOAD_SOME(at, count) _mm256_maskload_ps(at, (__m256i)first_lanes(count))
#define STORE_SOME(at, count, x) _mm256_maskstore_ps(at, (__m256i)first_lanes(count), x)
#define GREATER_OR_SECOND _mm256_max_ps
#define LESS_OR_SECOND _mm256_min_ps
#include "everything.h"

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

const Path *avx2_path(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &PATH : NULL;
}
#else
const Path *avx2_path(void) { return NULL; }
#endif

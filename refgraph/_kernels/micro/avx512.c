#include "path.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <math.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512dq,avx512vl,fma"))), \
                             apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx512f,avx512dq,avx512vl,fma")
#endif

#define NAME "avx512"
#define LANES 16
#define VECTORS 4
#define ROWS(vectors) ((vectors) == 4 ? 6 : 8)
#define MULTIPLY_ADD _mm512_fmadd_ps
#define LOAD_SOME(at, count) _mm512_maskz_loadu_ps((1u << (count)) - 1, at)
#define STORE_SOME(at, count, x) _mm512_mask_storeu_ps(at, (1u << (count)) - 1, x)
#define GREATER_OR_SECOND _mm512_max_ps
#define LESS_OR_SECOND _mm512_min_ps
#define SCALE _mm512_scalef_ps
#define ADD_LANES _mm512_reduce_add_ps
#define GREATEST_LANE _mm512_reduce_max_ps
#include "everything.h"

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

const Path *avx512_path(void) {
    int present = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512vl");
    return present ? &PATH : NULL;
}
#else
const Path *avx512_path(void) { return NULL; }
#endif

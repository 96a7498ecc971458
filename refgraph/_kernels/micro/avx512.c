#include "path.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <math.h>
#include <string.h>

#include "target.h"

TARGET("avx512f,avx512dq,avx512vl,avx512bw,fma")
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
#define NEAREST(x) _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT)
#define WIDEN(x) _mm512_cvtepu16_epi32((__m256i)(x))
#define FROM_FLOAT16(x) _mm512_cvtph_ps((__m256i)(x))
#define TO_FLOAT16(x) _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)
#define SHORT_PAIRS(a, b) _mm512_madd_epi16((__m512i)(a), (__m512i)(b))
#define BYTE_PAIRS(a, b) _mm512_maddubs_epi16((__m512i)(a), (__m512i)(b))
#define NARROW(x) _mm512_cvtepi32_epi8((__m512i)x[0])
#include "everything.h"
END_OF_TARGET

TARGET("avx512f,avx512dq,avx512vl,avx512bw,fma,avx512vnni")
static inline Bits vnni(Bits sums, Bits codes, Bits x) {
    return (Bits)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)codes, (__m512i)x);
}
CODE_KERNELS(WITH_VNNI, vnni)
END_OF_TARGET

const Path *avx512_path(void) {
    static Path path;
    int present = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
    if (!present) return NULL;
    path = PATH;
    if (__builtin_cpu_supports("avx512vnni")) path.codes = &WITH_VNNI;
    return &path;
}
#else
const Path *avx512_path(void) { return NULL; }
#endif

/* Stands in for the compiler's header in `make test-emulated`. With it, the avx2 and avx512 paths
   run on any x86-64 processor, through SIMDe. They have VNNI if EMULATE_VNNI is 1. */
#pragma GCC optimize("O0") /* or it compiles for minutes */
#include <stdlib.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>

#define TARGET(names)
#define END_OF_TARGET

static inline int has_vnni(void) { return getenv("EMULATE_VNNI") && atoi(getenv("EMULATE_VNNI")); }

#define __builtin_cpu_supports(name) (!__builtin_strstr(name, "vnni") || has_vnni())
#define __get_cpuid_count(leaf, subleaf, a, b, c, d) (*(a) = has_vnni() << 4)
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#undef _mm512_madd_epi16 /* whose alias has the wrong parameters in SIMDe 0.7 */
#define _mm512_madd_epi16 simde_mm512_madd_epi16

/* What SIMDe 0.7 lacks, or does without the overflow flag that a processor would set. */
#define LANEWISE(Result, Lane, count, expression) ({                  \
    Lane __attribute__((vector_size(sizeof(Result)))) lanes;          \
    for (int lane = 0; lane < count; lane++) lanes[lane] = expression; \
    (Result)lanes;                                                    \
})
#define LANE(Lane, x) ((Lane __attribute__((vector_size(sizeof(x)))))(x))[lane]

#undef _mm256_cvtph_ps
#undef _mm256_cvtps_ph
#define _mm256_cvtph_ps(x) LANEWISE(__m256, float, 8, LANE(_Float16, x))
#define _mm512_cvtph_ps(x) LANEWISE(__m512, float, 16, LANE(_Float16, x))
#define _mm256_cvtps_ph(x, nearest) LANEWISE(__m128i, _Float16, 8, LANE(float, x))
#define _mm512_cvtps_ph(x, nearest) LANEWISE(__m256i, _Float16, 16, LANE(float, x))
#define _mm512_cvtepu16_epi32(x) LANEWISE(__m512i, int32_t, 16, LANE(uint16_t, x))
#undef _mm512_cvtepi32_epi8
#define _mm512_cvtepi32_epi8(x) LANEWISE(__m128i, int8_t, 16, LANE(int32_t, x))

#undef _mm256_fmadd_ps
#undef _mm512_fmadd_ps
#undef _mm512_scalef_ps
#define APART static __attribute__((noinline, unused))

APART __m256 _mm256_fmadd_ps(__m256 a, __m256 b, __m256 c) {
    return LANEWISE(__m256, float, 8, fmaf(a[lane], b[lane], c[lane]));
}

APART __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c) {
    return LANEWISE(__m512, float, 16, fmaf(a[lane], b[lane], c[lane]));
}

APART __m512 _mm512_scalef_ps(__m512 x, __m512 n) {
    return LANEWISE(__m512, float, 16, isnan(n[lane]) ? n[lane] : ldexpf(x[lane], n[lane]));
}

APART __m512 _mm512_maskz_loadu_ps(unsigned mask, const float *at) {
    return LANEWISE(__m512, float, 16, mask >> lane & 1 ? at[lane] : 0);
}

APART void _mm512_mask_storeu_ps(float *at, unsigned mask, __m512 x) {
    for (int lane = 0; lane < 16; lane++)
        if (mask >> lane & 1) at[lane] = x[lane];
}

APART float _mm512_reduce_add_ps(__m512 x) {
    for (int half = 8; half; half /= 2)
        for (int i = 0; i < half; i++) x[i] += x[i + half];
    return x[0];
}

APART float _mm512_reduce_max_ps(__m512 x) {
    for (int half = 8; half; half /= 2)
        for (int i = 0; i < half; i++) x[i] = x[i] > x[i + half] ? x[i] : x[i + half];
    return x[0];
}

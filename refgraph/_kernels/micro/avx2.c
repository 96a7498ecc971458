#include "path.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#include <math.h>
#include <string.h>

#include "target.h"

TARGET("avx2,fma,f16c")
static inline __m128i as_shorts(__m256i x) {
    return _mm_packs_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1));
}

#define ACROSS(combine, x) ({                                                      \
    __m128 y = combine(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));    \
    y = combine(y, _mm_movehl_ps(y, y));                                           \
    combine(y, _mm_movehdup_ps(y))[0];                                             \
})

#define NAME "avx2"
#define LANES 8
#define VECTORS 2
#define ROWS(vectors) ((vectors) == 2 ? 6 : 8)
#define MULTIPLY_ADD _mm256_fmadd_ps
#define LOAD_SOME(at, count) _mm256_maskload_ps(at, (__m256i)first_lanes(count))
#define STORE_SOME(at, count, x) _mm256_maskstore_ps(at, (__m256i)first_lanes(count), x)
#define GREATER_OR_SECOND _mm256_max_ps
#define LESS_OR_SECOND _mm256_min_ps
#define NEAREST(x) _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT)
#define WIDEN(x) _mm256_cvtepu16_epi32((__m128i)(x))
#define FROM_FLOAT16(x) _mm256_cvtph_ps((__m128i)(x))
#define TO_FLOAT16(x) _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)
#define SHORT_PAIRS(a, b) _mm256_madd_epi16((__m256i)(a), (__m256i)(b))
#define BYTE_PAIRS(a, b) _mm256_maddubs_epi16((__m256i)(a), (__m256i)(b))
#define NARROW(x) _mm_packs_epi16(as_shorts((__m256i)x[0]), as_shorts((__m256i)x[1]))
#define ADD_LANES(x) ACROSS(_mm_add_ps, x)
#define GREATEST_LANE(x) ACROSS(_mm_max_ps, x)
#include "everything.h"
END_OF_TARGET

#if __has_include(<avxvnniintrin.h>)
TARGET("avx2,fma,f16c,avxvnni")
static inline Bits vnni(Bits sums, Bits codes, Bits x) {
    return (Bits)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)codes, (__m256i)x);
}
CODE_KERNELS(WITH_VNNI, vnni)
END_OF_TARGET
#else
#define WITH_VNNI WITHOUT_VNNI
#endif

/* Older compilers cannot ask for VNNI by name. Every processor with AVX2 has F16C. */
const Path *avx2_path(void) {
    static Path path;
    unsigned features = 0, other;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return NULL;
    __get_cpuid_count(7, 1, &features, &other, &other, &other);
    path = PATH;
    if (features & 1 << 4) path.codes = &WITH_VNNI;
    return &path;
}
#else
const Path *avx2_path(void) { return NULL; }
#endif

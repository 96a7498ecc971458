/* Four lanes of whatever the compiler has: SSE2, NEON or plain scalars. */
#include "path.h"

#define NAME "portable"
#define LANES 4

#ifdef __aarch64__
#include <arm_neon.h>
#define VECTORS 4
#define ROWS(vectors) ((vectors) == 4 ? 6 : 8)
#define MULTIPLY_ADD(a, b, c) \
    (Vector) vfmaq_f32((float32x4_t)(c), (float32x4_t)(a), (float32x4_t)(b))
#else
#define VECTORS 2
#define ROWS(vectors) 6
#endif

#ifdef __SSE2__
#include <emmintrin.h>
#define SHORT_PAIRS(a, b) _mm_madd_epi16((__m128i)(a), (__m128i)(b))
#define IN_REGISTER "+x"
#endif

#include "everything.h"

const Path *portable_path(void) { return &PATH; }

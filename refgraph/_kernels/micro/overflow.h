/* The processor's own record of whether a finite sum or product became infinite on this thread. */
#ifdef __x86_64__
#include <xmmintrin.h>

/* Each call forgets what it reports. */
static inline int overflowed(void) {
    unsigned state = _mm_getcsr();
    if (!(state & _MM_EXCEPT_OVERFLOW)) return 0;
    _mm_setcsr(state & ~_MM_EXCEPT_OVERFLOW);
    return 1;
}
#else
#include <fenv.h>

static inline int overflowed(void) {
    if (!fetestexcept(FE_OVERFLOW)) return 0;
    feclearexcept(FE_OVERFLOW);
    return 1;
}
#endif

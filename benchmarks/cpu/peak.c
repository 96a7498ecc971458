/* Independent multiply-adds on registers: as many as a core can do. Gives their count in FLOP. */
#if defined __AVX512F__
#define BYTES 64
#elif defined __AVX__
#define BYTES 32
#else
#define BYTES 16
#endif
#define SUMS 12

typedef float Vector __attribute__((vector_size(BYTES)));

double multiply_add(long rounds, float factor, float *sink) {
    Vector sums[SUMS];
    for (int i = 0; i < SUMS; i++) sums[i] = (Vector){0} + (float)i;
    for (long round = 0; round < rounds; round++)
#pragma GCC unroll 12
        for (int i = 0; i < SUMS; i++) sums[i] = sums[i] * factor + factor;
    for (int i = 0; i < SUMS; i++)
        for (int lane = 0; lane < BYTES / 4; lane++) *sink += sums[i][lane];
    return 2.0 * rounds * SUMS * (BYTES / 4);
}

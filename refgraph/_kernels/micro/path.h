/* The micro-kernels of one instruction path. The same source is compiled once for each. */
#ifndef REFGRAPH_PATH_H
#define REFGRAPH_PATH_H

#include <stddef.h>

/* Sizes and strides count elements. */
typedef ptrdiff_t Size;

enum { MOST_LANES = 16, MOST_ROWS = 8 };

/* An operand of a map. With a step of 0 it is one number, stored MOST_LANES times. */
typedef struct {
    const void *at;
    Size step;
} Source;

typedef struct {
    const char *name;
    void (*run)(Size count, void *out, const Source *in);
} Map;

/* From a dense matrix to one number for each row, or to another such matrix. */
typedef struct {
    const char *name;
    void (*run)(Size rows, Size columns, float *out, const float *in);
    /* The same, for matrices that lie column after column. */
    void (*abreast)(Size rows, Size columns, float *out, const float *in);
} RowFunction;

/* A few rows of a result. Each gets a term from each of `taps` stretches of memory. */
typedef struct {
    const float *const *from; /* [taps][MOST_ROWS] */
    Size taps, skip, depth;   /* a product reads `depth` floats of a stretch, after `skip` */
    const float *weights;     /* [taps][depth][width], padded to that width */
    Size width;
    float *out;
    Size out_stride, rows, columns;
    const float *initial; /* what the sums start from; NULL for zero */
    Size initial_stride;
    const float *ahead; /* weights that are needed soon */
} Tile;

/* A matrix in memory. */
typedef struct {
    float *at;
    Size row, column;
} Grid;

typedef struct {
    const char *name;
    Size lanes;
    Size vectors; /* the most that one row of a tile has */
    const Map *maps; /* both lists end with a NULL name */
    const RowFunction *row_functions;
    void (*copy)(Size rows, Size columns, Grid to, Grid from);
    Size (*tile_rows)(Size width);
    void (*product)(const Tile *);
    void (*weighted)(const Tile *); /* these three keep the columns apart */
    void (*sum)(const Tile *);
    void (*largest)(const Tile *);
    const struct Layers *layers; /* in layer_path.h */
} Path;

/* NULL if this processor lacks it. */
const Path *avx512_path(void), *avx2_path(void), *portable_path(void);

#endif

/* The micro-kernels of one instruction path. The same source is compiled once for each. */
#ifndef REFGRAPH_PATH_H
#define REFGRAPH_PATH_H

#include <stddef.h>
#include <stdint.h>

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

/* How memory holds a number. */
typedef enum {
    AS_FLOAT32, AS_FLOAT16, AS_BFLOAT16, AS_BOOL,
    AS_INT4, AS_UINT4, AS_INT8, AS_UINT8, AS_INT16, AS_UINT16, AS_INT32, AS_INT64,
} Element;

/* Some lines of a register, which are `pitch` lanes apart, and their strides in memory. */
typedef struct {
    Size count, length, pitch, stride, step;
} Lines;

/* A right operand in panels of the widest kind, as floats or as unsigned codes. A word holds the
   codes of 8 or 4 consecutive rows in one column, the first in its low bits. */
typedef struct {
    Element element;
    const char *panels;
    Size panel_bytes, depth;
    Size block, blocks;          /* `block` rows of codes share a scale and a zero point */
    const float *scales, *zeros; /* [panels][blocks][width]; without `zeros`, all are `zero` */
    float zero;
} Weights;

/* A dense patch of a product of integers, from the columns of `panel` on. */
typedef struct {
    const Weights *weights;
    const int32_t *rows; /* as they were arranged, `stride` words each */
    Size stride, count, panel, columns;
    float *out;
} CodeTile;

/* In an exact product each panel ends with its columns' sums and zero points, and the result is
   int32. In a scaled one the left operand is rounded to int8, with a step for each block. */
typedef struct {
    Size (*row_words)(int bits, Size depth, Size block); /* no block: for an exact product */
    /* An exclusive or with `flip` makes `x` and `zero` signed. */
    void (*arrange_exact)(const uint8_t *x, Size depth, uint8_t flip, uint8_t zero, int32_t *out);
    void (*arrange_scaled)(int bits, const float *x, Size depth, Size block, int32_t *out);
    void (*exact)(const CodeTile *);
    void (*scaled)(const CodeTile *);
} CodeKernels;

typedef struct {
    const char *name;
    Size lanes;
    Size vectors; /* the most that one row of a tile has */
    const Map *maps; /* both lists end with a NULL name */
    const RowFunction *row_functions;
    void (*copy)(Size rows, Size columns, Grid to, Grid from);
    void (*load)(Element, Lines, void *memory, void *held);
    void (*store)(Element, Lines, void *memory, void *held);
    /* Rows of a panel as floats, from the start of a word to the end of one. */
    void (*decode)(const Weights *, Size panel, Size first, Size count, float *out);
    void (*one_row)(const Weights *, const float *x, Size panel, float *out, Size columns);
    const CodeKernels *codes;
    void (*bounds)(const float *x, Size count, float *least_and_greatest);
    void (*quantise)(const float *x, Size count, float scale, float zero, uint8_t *out);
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

/* The part of a path that serves whole layers: attention, recurrence and Winograd's convolution. */
#ifndef REFGRAPH_LAYER_PATH_H
#define REFGRAPH_LAYER_PATH_H

#include "path.h"

/* A product whose operands stay where they are. The right one has whole vectors, and in `out` those
   lie side by side. */
typedef struct {
    Size rows, vectors, depth;
    Grid left;
    const float *right;
    Size right_step, right_vector; /* to the next term, and to the next vector */
    float *out;
    Size out_stride;
    int adds;      /* to what `out` has */
    int backwards; /* it takes the last vectors first, which changes no result */
} Block;

enum { KEY_BLOCK = 96 };

/* Some queries that attend to the same keys and values. Each grid has a row for each of those. */
typedef struct {
    Size rows, size, value_size;
    Grid queries, keys, values, out;
    Size first, stop; /* the keys that are read */
    /* Query r sees the keys from low + r * slope up to, but without, high + r * slope. */
    Size low, high, slope;
    Size limit; /* and none from here on */
    float scale, softcap;
    float hidden; /* the score of a key that is not seen */
    Grid bias;    /* a row for each query, if `at` is not NULL */
    const char *mask; /* likewise: where it is not positive, `masked` is added */
    Size mask_row, mask_column, mask_bytes;
    float masked;
    const float *sinks; /* one more score for each query, which has no value; or NULL */
    Size sink_stride;
    int blind_is_zero; /* whether a query whose scores are all -inf gives zeros, and not NaN */
} Queries;

typedef enum { SIGMOID, TANH, RELU } Activation;

/* A GRU's step has two phases unless it resets after the product. */
typedef enum { RNN, LSTM, GRU, GRU_GATES, GRU_NEW } Phase;

/* One step of one sequence, for `count` hidden units. Gates are `pitch` apart in `sums`, which is
   padded as the states are, and `size` apart in the biases and the peepholes. */
typedef struct {
    Phase phase;
    Size count, pitch, size;
    float *sums; /* a GRU has a fourth gate: h R for its new state, or else the reset state */
    const float *w_bias, *r_bias, *peepholes; /* each may be NULL */
    const float *before;
    float *after, *cell;
    Activation functions[3];
    float clip;
    int input_forget;
} Gates;

/* A tile of 4 x 4 results, from the 36 products that Winograd's algorithm makes of it. */
typedef struct {
    const float *products;
    Size plane; /* from one product to the next */
    const float *bias; /* or NULL */
    float *out; /* [height][out_row][channels] */
    Size height, width, out_row, channels;
} Outputs;

/* Besides 0 and infinity, the algorithm evaluates polynomials at plus and minus these. They lose
   fewer digits than 1 and 2 do. */
#define NEAR_POINT 0.625f
#define FAR_POINT 1.5f

/* Those that give an int give 0 if they met an infinity or a NaN that they cannot handle. */
typedef struct Layers {
    void (*multiply)(const Block *);
    int (*attend)(const Queries *, float *scratch);
    void (*gates)(const Gates *);
    void (*transform_inputs)(const float *const pixels[36], Size channels, float *out, Size plane);
    int (*transform_outputs)(const Outputs *);
} Layers;

static inline const Layers *layers_of(const Path *path) { return path->layers; }

#endif

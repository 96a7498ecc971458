#include "layer_path.h"

/* All zeros, unless some `x` was an infinity or a NaN. */
INLINE Vector with_poison_of(Vector x, Vector poison) { return multiply_add(x, all(0), poison); }

#include "blocks.h"

#include "attention.h"
#include "gates.h"
#include "winograd.h"

static const Layers LAYERS = {
    .multiply = multiply_block,
    .attend = attend,
    .gates = apply_gates,
    .transform_inputs = transform_inputs,
    .transform_outputs = transform_outputs,
};

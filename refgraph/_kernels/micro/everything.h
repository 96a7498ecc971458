/* A whole path, for the file that has defined its vectors. */
#include "vectors.h"

#include "copies.h"
#include "elementary.h"
#include "maps.h"
#include "rows.h"
#include "tiles.h"

#include "layers.h"

static const Path PATH = {
    .name = NAME,
    .lanes = LANES,
    .vectors = VECTORS,
    .maps = MAPS,
    .row_functions = ROW_FUNCTIONS,
    .copy = copy,
    .tile_rows = tile_rows,
    .product = product,
    .weighted = weighted_taps,
    .sum = summed_taps,
    .largest = largest_tap,
    .layers = &LAYERS,
};

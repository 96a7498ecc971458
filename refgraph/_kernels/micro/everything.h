/* A whole path, for the file that has defined its vectors. */
#include "vectors.h"

#include "copies.h"
#include "elementary.h"
#include "elements.h"
#include "maps.h"
#include "rows.h"
#include "tiles.h"
#include "weights.h"

#include "codes.h"

#include "layers.h"

static const Path PATH = {
    .name = NAME,
    .lanes = LANES,
    .vectors = VECTORS,
    .maps = MAPS,
    .row_functions = ROW_FUNCTIONS,
    .copy = copy,
    .load = load_lines,
    .store = store_lines,
    .decode = decode,
    .one_row = one_row,
    .codes = &WITHOUT_VNNI,
    .bounds = bounds_of,
    .quantise = quantise,
    .tile_rows = tile_rows,
    .product = product,
    .weighted = weighted_taps,
    .sum = summed_taps,
    .largest = largest_tap,
    .layers = &LAYERS,
};

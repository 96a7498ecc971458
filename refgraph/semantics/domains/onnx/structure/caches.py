"""Writing new steps into an attention cache of a fixed size."""

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dims import UNKNOWN
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("Caches")

WRITE_MODE = Rule("`mode` is linear or circular.")
SEQUENCE_AXIS = Rule("`axis` is not the first axis, which is the batch.")
UPDATE_FITS = Rule("`update` is shaped like `past_cache`, but may be shorter along `axis`.")
ONE_PER_ITEM = Rule("`write_indices` is a vector with one entry for each item of the batch.")
INSIDE_CACHE = Rule("In linear mode, each write starts and ends inside the cache.")


def _cached(
    cache: Tensor, update: Tensor, write_indices: Tensor | None = None, *, axis: int, mode: str
) -> Shape:
    WRITE_MODE.require(mode in ("linear", "circular"), f"it is {mode!r}")
    if cache.shape is None:
        return None
    axis = shapes.check_axis(axis, len(cache.shape))
    SEQUENCE_AXIS.require(axis > 0, f"it is the first axis of {cache}")
    length = shapes.with_rank(UPDATE_FITS, update, len(cache.shape))[axis]
    room = cache.shape[axis] - length
    fitting = shapes.replaced(cache.shape, axis, UNKNOWN)
    shapes.fitted(UPDATE_FITS, "update", update, fitting)
    UPDATE_FITS.require(not dims.less(room, 0), f"it is {update} for {cache}")
    if write_indices is not None:
        shapes.fitted(ONE_PER_ITEM, "write_indices", write_indices, cache.shape[:1])
        if mode == "linear" and write_indices.data is not None:
            for start in write_indices.data.tolist():
                found = f"{length} steps are written at {start} in {cache}"
                INSIDE_CACHE.require(start >= 0 and not dims.less(room, start), found)
    return cache.shape


@family.primitive(
    "TensorScatter",
    (24,),
    "T, T, int64 -> T",
    types={"T": typesets.in_force(typesets.STORABLE, 24)},
    rules=(WRITE_MODE, shapes.AXIS, SEQUENCE_AXIS, UPDATE_FITS, ONE_PER_ITEM, INSIDE_CACHE),
    infer=_cached,
    allowance=MOVED,
)
def tensor_scatter(
    past_cache: Array,
    update: Array,
    write_indices: Array | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Array:
    """A copy of a cache, with new steps written into it.

    Takes:
        past_cache: The cache. Its first axis is the batch.
        update: The new steps. It is shaped like the cache, but may be shorter along `axis`.
        write_indices: For each item of the batch, where its write starts. By default it is 0.
        axis: The axis that counts the steps.
        mode: linear, or circular to take positions modulo the size of the axis.
    Gives:
        past_cache.shape

    >>> op.TensorScatter([[1, 2, 3], [4, 5, 6]], [[7, 8], [9, 0]], [0, 2], axis=1, mode="circular")
    int64[2, 3] [[7, 8, 3], [0, 5, 9]]
    """
    result = past_cache.copy()
    cache, steps = np.moveaxis(result, axis, 1), np.moveaxis(update, axis, 1)
    item, step = shapes.coordinates(steps.shape[:2])
    size = max(cache.shape[1], 1)
    start = 0 if write_indices is None else write_indices[item] % size
    cache[item, (start + step) % size] = steps
    return result

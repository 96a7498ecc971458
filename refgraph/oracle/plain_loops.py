"""The oracle's innermost loops, in NumPy. This is their definition.

`_kernels/oracle_loops.pyx` has a compiled twin of each, which gives the same bits in one pass. All
arrays are flat, contiguous and equally long. Floats are float64, unless a docstring says otherwise.
"""

import numpy as np

from refgraph.ir.dtypes import Array


def displace(x: Array, noise: Array, radius: Array, most: float, out: Array) -> bool:
    """Adds the float32 `noise`, scaled by `radius`. Says whether all sums are below `most`."""
    out[:] = np.where(radius == 0, x, x + noise * radius)  # adding no noise would change -0.0
    return bool(np.all(np.abs(out) < most))


def sum_radius(size: Array, total: Array, per_size: float, per_total: float, out: Array) -> None:
    """The statistical error of sums. A total that is not finite does not count."""
    out[:] = per_size * size + per_total * np.where(np.isfinite(total), np.abs(total), 0)


def mark_outside(got: Array, exact: Array, radius: Array, radii: float, out: Array) -> int:
    """Marks and counts the float32s that are not `exact` rounded or flushed, nor within so many
    finite radii of it."""
    flushed = (got == 0) & (np.abs(exact) < np.finfo(np.float32).smallest_normal)
    near = (np.abs(got - exact) <= radii * radius) & (radii * radius < np.inf)
    out[:] = ~(near | flushed | (got == exact.astype(np.float32)))
    return int(np.count_nonzero(out))


def take_in(
    offset: Array,
    scaled: Array,
    finite: Array,
    low: Array,
    high: Array,
    varied: Array,
    total: Array,
) -> None:
    """Adds one run to the last four, which describe all runs. `offset` is its distance from the
    exact run, and `scaled` is the same in the unit of the squares that are added to `total`.
    The truths `finite` are about the exact run, and `varied` where three values were seen."""
    counts = np.isfinite(offset)
    varied |= counts & (offset != low) & (offset != high) & (low < high)
    # At a pole, as of Log, the runs skip most of the values on the way to the infinity.
    end = np.where(counts | ~finite, offset, np.nan)
    low[:] = np.where((end < low) | np.isnan(low), end, low)
    high[:] = np.where((end > high) | np.isnan(high), end, high)
    total += np.where(counts, scaled, 0) ** 2


def covered(offset: Array, rms: Array, spreads: float, low: Array, high: Array, out: Array) -> None:
    """Marks the offsets that are within so many spreads of zero, or between two runs'."""
    reach = spreads * rms
    out[:] = (np.fmin(low, -reach) <= offset) & (offset <= np.fmax(high, reach))


def largest_gaps(got: Array, due: Array) -> tuple[float, float]:
    """The absolute and the relative error. A NaN is infinitely far from a number."""
    differ = (got != due) & ((got == got) | (due == due))
    gaps, sizes = np.abs(got - due)[differ], np.abs(due)[differ]
    absolute, relative = gaps.max(initial=0), (gaps / sizes)[sizes != 0].max(initial=0)
    return float(np.fmin(absolute, np.inf)), float(np.fmin(relative, np.inf))

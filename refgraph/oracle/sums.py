"""Rule A14: the error of a long sum, statistical at first, and wider where its terms show cause."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from refgraph.ir.dtypes import Array, DType
from refgraph.oracle.blocks import filled, loops
from refgraph.oracle.constants import EXAMINED_TERMS, GROUPS
from refgraph.oracle.profile import unit

_RADIUS = 0.75
"""A rounding errs by about 0.4 units of the partial sum, and a run's noise by 0.6 of its radius."""


class OrderErrors(NamedTuple):
    """What the order of the terms can do to each sum, as a share of their magnitudes."""

    noise: Array
    bias: Array


@dataclass
class Examined:
    """The sums of one computation whose terms have been added up. All its runs share them."""

    suspects: dict[int, Array] = field(default_factory=dict)
    """The elements that are outside, worst first, by the size of their result."""
    found: dict[Any, OrderErrors] = field(default_factory=dict)


def statistical(size: Array, total: Array, count: Any, roundoff: float) -> Array:
    """S + √K |total| / 3 roundings: each partial sum is rounded, and they grow toward the total."""
    growth = np.sqrt(count) / 3
    if np.ndim(growth):
        total, growth = total * growth, 1
    weights = {"per_size": roundoff, "per_total": roundoff * growth}
    return filled(partial(loops.sum_radius, **weights), size, total)


def order_errors(
    terms: Callable[[Array], Array] | None,
    share: Array,
    count: Any,
    accumulator: DType,
    *,
    suspects: Array | None,
    affordable: int,
    mean: bool,
) -> OrderErrors:
    """`terms` gives a row of terms for each place in the flattened result. `share` is each total
    over the sum of its terms' magnitudes. A `mean` may divide its terms first."""
    # Unless its own terms say otherwise, a sum that does not cancel may round one way throughout.
    noise = np.array(count / 8 * share**2 * unit(accumulator))
    bias = np.zeros(share.shape)
    if terms is None:
        return OrderErrors(np.maximum(noise, np.sqrt(count) / 4 * unit(accumulator)), bias)

    most = max(int(max(affordable, EXAMINED_TERMS) // np.max(count)), 4)
    places = np.linspace(0, share.size - 1, min(most, share.size)).astype(np.intp)
    if suspects is not None and most < share.size:
        places = np.union1d(suspects[: most // 2], places[::2])
    rows = terms(places)
    rows = np.where(np.isfinite(rows), rows, 0)
    own = added_up(rows, accumulator, mean)
    noise = np.array(np.maximum(noise, own.noise.max()))
    noise.flat[places], bias.flat[places] = own
    return OrderErrors(noise, bias)


def added_up(rows: Array, accumulator: DType, mean: bool) -> OrderErrors:
    """The largest error that any real order makes in each row, or would with other last bits."""
    noise, bias = np.zeros((2, len(rows)))
    for terms in (rows, rows / rows.shape[1]) if mean else (rows,):
        stored = terms.astype(accumulator)
        wide = stored.astype(np.float64)
        exact, size = wide.sum(1), np.abs(wide).sum(1)
        for groups in _orders(stored):
            running = np.add.accumulate(groups, 2)
            totals = np.add.accumulate(running[..., -1], 1)
            error = (totals[:, -1].astype(np.float64) - exact) / size
            bias = np.where(np.isfinite(error) & (np.abs(error) > np.abs(bias)), error, bias)
            squares = _squares(running, size) + _squares(totals, size)
            noise = np.where(np.isfinite(squares), np.maximum(noise, squares), noise)
    return OrderErrors(_RADIUS * np.sqrt(noise) * unit(accumulator), bias)


def started_from(addend: Array, count: int, accumulator: DType) -> Array:
    """What it adds to a sum's error if each of its partial sums includes `addend`."""
    return np.asarray(_RADIUS * np.sqrt(count) * unit(accumulator) * np.abs(addend))


def _orders(terms: Array) -> Iterator[Array]:
    """Each row as groups, which are added up in sequence, and then their totals are. Pairwise
    addition is missing, since it always stays within the statistical error."""
    yield terms[:, None]
    yield terms[:, None, ::-1]
    for width in (width for width in GROUPS if width < terms.shape[1]):
        filler = np.zeros((len(terms), -terms.shape[1] % width), terms.dtype)
        blocks = np.concatenate([terms, filler], 1).reshape(len(terms), -1, width)
        yield blocks
        yield blocks.swapaxes(1, 2)  # lanes


def _squares(running: Array, size: Array) -> Array:
    shares = running.reshape(len(size), -1).astype(np.float64)
    shares /= size[:, None]
    return np.asarray(np.einsum("ij,ij->i", shares, shares))

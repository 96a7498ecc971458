"""Backends with one kernel that is wrong for some integers, special values or empty tensors."""

from typing import Any

import numpy as np
from planting import View, kernel, rewriting

from refgraph.ir import Node

Array = np.ndarray


@kernel("Div")
def integer_division_floors(y: Array, a: Array, b: Array) -> Any:
    """A negative quotient of integers is rounded down."""
    return a // b if a.dtype.kind == "i" else None


@kernel("Mod")
def remainder_has_the_dividend_s_sign(y: Array, a: Array, b: Array, **_: Any) -> Any:
    """Mod is always C's remainder."""
    return np.fmod(a, b) if a.dtype.kind == "i" else None


@kernel("ReduceSum")
def int64_sum_in_float64(y: Array, *_: Any, **__: Any) -> Any:
    """A sum of int64 loses its last bits past 2^53."""
    return y.astype(np.float64) if y.dtype == np.int64 else None


@kernel("Mul")
def int32_product_in_float32(y: Array, *_: Any) -> Any:
    """A product of int32 loses its last bits past 2^24."""
    return y.astype(np.float32) if y.dtype == np.int32 else None


@kernel("Greater", "Less")
def int64_compared_in_32_bits(y: Array, a: Array, b: Array) -> Any:
    """Only the low halves of two int64 are compared."""
    if a.dtype != np.int64:
        return None
    return y ^ (a > b) ^ (a.astype(np.int32) > b.astype(np.int32))


@rewriting("Add", "Sub", "Mul", "Div", "Min", "Max")
def int64_constant_in_32_bits(view: View, node: Node) -> None:
    """An int64 constant in arithmetic saturates at 2^31."""
    for name in node.inputs:
        if name in view.region.constants and (x := view.constants.get(name)) is not None:
            view.constants[name] = np.asarray(x.clip(-(2**31), 2**31 - 1)) if x.dtype == "i8" else x


@kernel("Where")
def where_by_arithmetic(y: Array, condition: Array, a: Array, b: Array) -> Any:
    """Where blends its operands, so a NaN or an infinity leaks from the one not chosen."""
    return condition * a + ~condition * b if a.dtype.kind == "f" else None


@kernel("GreaterOrEqual")
def at_least_is_not_less(y: Array, a: Array, b: Array) -> Any:
    """A NaN is at least anything."""
    return ~(a < b)


@kernel("ReduceLogSumExp")
def log_sum_exp_overflows(y: Array, *_: Any, **__: Any) -> Any:
    """The exponentials are not shifted by their maximum."""
    return np.where(y > 88.8, np.inf, y) if y.dtype == np.float32 else None


@kernel("ReduceMax", "ReduceMin", "ReduceProd")
def empty_reduction_is_zero(y: Array, x: Array, *_: Any, **__: Any) -> Any:
    """Any reduction of no elements is 0."""
    return None if x.size else np.zeros_like(y)


@kernel("Slice")
def backward_slice_misses_the_first(y: Array, x: Array, *bounds: Array, **_: Any) -> Any:
    """Going backward, an end is clamped to 0 and not to -1."""
    if len(bounds) < 4 or bounds[3] is None:
        return None
    _, ends, axes, steps = bounds
    for axis, end, step in zip(
        range(len(ends)) if axes is None else axes, ends, steps, strict=True
    ):
        if step == -1 and end < -x.shape[axis] and y.shape[axis]:
            y = np.delete(y, -1, axis)
    return y


@kernel("Round")
def halves_round_away(y: Array, x: Array) -> Any:
    """A half is rounded away from zero."""
    return np.where(np.abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), y)


@kernel("Gelu", "Erf")
def erf_to_four_digits(y: Array, x: Array, **_: Any) -> Any:
    """Erf is a fit that is off by up to 1e-4."""
    return y * (1 + 1e-4 * np.cos(3 * np.nan_to_num(x))) if y.dtype == np.float32 else None

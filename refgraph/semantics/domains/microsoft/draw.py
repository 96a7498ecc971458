"""Operands that several of this domain's recipes draw. `s` is the generator's context."""

from typing import Any

from refgraph.ir import dtypes
from refgraph.ir.dtypes import DType


def reals(s: Any, dtype: DType, *shape: int) -> Any:
    """Numbers small enough that a Softmax or a recurrence of their products is not all noise."""
    return s.within(dtype, shape, -1, 1)


def scales(s: Any, *shape: int, dtype: DType = dtypes.FLOAT32) -> Any:
    return s.within(dtype, shape, 0.02, 0.06)


def codes(s: Any, dtype: DType, *shape: int) -> Any:
    return s.within(dtype, shape, *dtypes.bounds(dtype))


def weight_codes(s: Any, dtype: DType, *shape: int) -> Any:
    """Seven bits: with eight, some x86 kernels saturate a sum of two products."""
    low, high = dtypes.bounds(dtype)
    return s.within(dtype, shape, low // 2, high // 2)


def window(s: Any, sizes: tuple[int, ...]) -> dict[str, Any]:
    """The attributes of a window that fits into these sizes."""
    kernel = [s.integer(1, min(size, 3)) for size in sizes]
    how = s.choice(["NOTSET"] * 6 + ["SAME_UPPER", "SAME_LOWER", "VALID"])
    pads = [s.integer(0, size - 1) for size in kernel * 2]
    return {
        "auto_pad": how,
        "kernel_shape": kernel,
        "strides": s.maybe([s.integer(1, min(size, 2)) for size in kernel]),
        "pads": s.maybe(pads) if how == "NOTSET" else None,
    }

"""Operators on the bits of integers, which are in two's complement.

Takes:
    a, b: The integers whose bits are combined.
Gives:
    broadcast(a.shape, b.shape)
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets, upgrades
from refgraph.semantics.allowances import EXACT
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.domains.onnx.elementwise.common import unary
from refgraph.semantics.operator import F, Family
from refgraph.semantics.rules import Rule

family = Family("Bits")

DIRECTION = Rule("`direction` is LEFT or RIGHT.")

LONG_SHIFT = Unspecified(
    "Before opset 28, a shift by the type's width or more is undefined. Canonically it gives 0.",
    undefined=True,
)


def _bitwise(name: str) -> Callable[[F], F]:
    return family.primitive(
        name,
        (18,),
        "T, T -> T",
        types={"T": typesets.INTS},
        rules=(shapes.BROADCAST,),
        infer=shapes.broadcast,
        allowance=EXACT,
    )


@_bitwise("BitwiseAnd")
def bitwise_and(a: Array, b: Array) -> Any:
    """The bits that are set in both `a` and `b`.

    >>> op.BitwiseAnd([0b1100, -1], 0b1010)
    int64[2] [8, 10]
    """
    return a & b


@_bitwise("BitwiseOr")
def bitwise_or(a: Array, b: Array) -> Any:
    """The bits that are set in `a`, in `b` or in both.

    >>> op.BitwiseOr([0b1100, -1], 0b1010)
    int64[2] [14, -1]
    """
    return a | b


@_bitwise("BitwiseXor")
def bitwise_xor(a: Array, b: Array) -> Any:
    """The bits in which `a` and `b` differ.

    >>> op.BitwiseXor([0b1100, -1], 0b1010)
    int64[2] [6, -11]
    """
    return a ^ b


@unary(family, "BitwiseNot", (18,), typesets.INTS, EXACT)
def bitwise_not(x: Array) -> Any:
    """`x` with every bit flipped.

    Takes:
        x: The integers.
    Gives:
        x.shape

    >>> op.BitwiseNot(array([0, 5], uint8))
    uint8[2] [255, 250]
    """
    return ~x


def _shifted(x: Tensor, places: Tensor, *, direction: str) -> Shape:
    DIRECTION.require(direction in ("LEFT", "RIGHT"), f"it is {direction!r}")
    return shapes.broadcast(x, places)


@family.primitive(
    "BitShift",
    (28,),
    "T, T -> T",
    types={"T": typesets.INTS},
    rules=(shapes.BROADCAST, DIRECTION),
    infer=_shifted,
    allowance=EXACT,
    upgrade=upgrades.same_meaning,
)
def shift(x: Array, places: Array, *, direction: str) -> Array:
    """The bits of `x`, moved to the left or the right. Bits that leave are lost. Zeros enter,
    except that ones enter a negative number from the left.

    Takes:
        x: The integers.
        places: How far to move. A count that is negative, or is the type's width or more, moves
            every bit out.
        direction: LEFT, toward the high bits, or RIGHT.
    Gives:
        broadcast(x.shape, places.shape)

    >>> op.BitShift(array([3], int8), array([1, 6, 8], int8), direction="LEFT")
    int8[3] [6, -64, 0]
    >>> op.BitShift([-7, -7, 7], [1, 64, -1], direction="RIGHT")
    int64[3] [-4, -1, 0]
    """
    inside = (places >= 0) & (places < 8 * x.itemsize)
    if direction == "LEFT":
        return np.where(inside, x << places, 0)
    return np.where(inside, x >> places, -(x < 0).astype(x.dtype))


@family.primitive(
    "BitShift",
    (11,),
    "T, T -> T",
    types={"T": typesets.UNSIGNED},
    rules=(shapes.BROADCAST, DIRECTION),
    open=(LONG_SHIFT,),
    infer=_shifted,
    allowance=EXACT,
)
def shift_11(x: Array, places: Array, *, direction: str, choose: Choices) -> Array:
    """It takes only unsigned integers. A count of the type's width or more has no fixed result.

    >>> op.BitShift(array([5, 200], uint8), array(1, uint8), direction="LEFT")
    uint8[2] [10, 144]
    """
    result = shift(x, places, direction=direction)
    return choose.undefined(LONG_SHIFT, result, where=places >= 8 * x.itemsize)

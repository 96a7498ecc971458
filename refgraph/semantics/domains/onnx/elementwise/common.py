"""What the elementwise families share. It defines no operator."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refgraph.ir.dims import Dim, Expr
from refgraph.ir.dtypes import Array
from refgraph.ir.sizes import Size
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes
from refgraph.semantics.allowances import Allowance, between
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.operator import F, Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.typesets import History, TypeSet

SAME_SHAPES = Rule("The inputs have one shape: they do not broadcast.")


def one_shape(*operands: Tensor, **_: Any) -> Shape:
    """The type rule of an elementwise operator that does not broadcast."""
    shape: Shape = None
    for x in operands:
        shape = shapes.merge_shapes(SAME_SHAPES, "the shapes", shape, x.shape)
    return shape


def unary(
    family: Family,
    name: str,
    versions: Sequence[int],
    types: TypeSet | History,
    allowance: Allowance,
    *open: Unspecified,
) -> Callable[[F], F]:
    """Defines a primitive that gives a tensor of the dtype and shape of its one input."""
    return family.primitive(
        name,
        versions,
        "T -> T",
        types={"T": types},
        open=open,
        infer=shapes.same_shape,
        allowance=allowance,
    )


def propagation(numbers: Callable[..., Any], symbols: Callable[..., Dim]) -> Callable[..., Any]:
    """A `propagate` that applies `symbols` element by element if there is any symbolic dim, and
    else `numbers` to the whole arrays."""

    def propagate(*operands: Array) -> Any:
        if any(isinstance(item, Expr | Size) for x in operands for item in x.flat):
            return np.frompyfunc(symbols, len(operands), 1)(*operands)
        return numbers(*operands)

    return propagate


def are_whole(*operands: Array) -> bool:
    """Whether the operands that a `propagate` got are integers or dims, which need no choice."""
    return all(x.dtype.kind in "iuO" for x in operands)


def approximated(
    text: str,
    magnitude: Callable[[Array, Array], Any],
    *,
    within: tuple[float, float] = (-math.inf, math.inf),
    rises_through: tuple[float, float] | None = None,
    stepwise: Callable[[Array, Array], Any] | None = None,
) -> Allowance:
    """For a function of one operand that kernels approximate, in float32 or better.

    `magnitude` and `stepwise` take the result and the operand. An error never leads out of the
    range `within`, nor to the wrong side of a point `(x, y)` that the function rises through,
    where it is exact.
    """
    least, greatest = within

    def limits(_: Array, x: Array) -> tuple[Any, Any]:
        if rises_through is None:
            return within
        at, level = rises_through
        return np.where(x >= at, level, least), np.where(x <= at, level, greatest)

    if rises_through:
        text += "; none at x = {:g}, where the result is {:g}".format(*rises_through)
    return Allowance(
        f"{text}.",
        lambda y, x: np.asarray(magnitude(y, x)),
        widens=True,
        within=limits,
        stepwise=stepwise,
        bounds=between(*within) if within != (-math.inf, math.inf) else None,
    )

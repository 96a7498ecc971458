"""PyTorch's type promotion, and the types in which it computes. See `spec/pytorch.md`."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT16, INT64, UINT8, Array, DType
from refgraph.ir.values import Tensor
from refgraph.semantics import typesets
from refgraph.semantics.allowances import EXACT
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.aten import steps
from refgraph.semantics.domains.aten.overloads import Operand, Wrapped

DEFAULT = FLOAT32
"""What `torch.get_default_dtype()` is taken to be."""

NUMBER_IN_16_BITS = Unspecified(
    "Beside a tensor of 16-bit floats, a Python number is canonically a float32. It may be rounded"
    " to the tensor's dtype."
)


def category(dtype: DType) -> int:
    """Truths are below integers, and those below floats, and those below complex numbers."""
    return 0 if dtype == BOOL else 1 if dtypes.is_integer(dtype) else 2 + (dtype.kind == "c")


def promote(a: DType, b: DType) -> DType:
    """The smallest dtype of the higher category that holds both, as `torch.promote_types`."""
    if a == b or category(a) != category(b):
        return max(a, b, key=category)
    if a.itemsize != b.itemsize:
        return max(a, b, key=lambda dtype: dtype.itemsize)
    return INT16 if UINT8 in (a, b) else FLOAT32


def dtype_of(x: Operand) -> DType:
    if isinstance(x, Term):
        return DEFAULT if isinstance(x, Wrapped) and dtypes.is_float(x.dtype) else x.dtype
    return BOOL if isinstance(x, bool) else DEFAULT if isinstance(x, float) else INT64


def result_type(*operands: Operand) -> DType:
    """Tensors with axes come first, then those of rank 0, then numbers. A later group counts only
    if it is of a higher category."""
    groups: tuple[list[DType], ...] = ([], [], [])
    for x in operands:
        place = 2 if isinstance(x, Wrapped) or not isinstance(x, Term) else 0 if x.rank else 1
        groups[place].append(dtype_of(x))
    return max((reduce(promote, group) for group in groups if group), key=category)


def floating(dtype: DType) -> DType:
    """The dtype of a function whose results are not whole."""
    return dtype if dtypes.is_float(dtype) else DEFAULT


@steps.primitive("S -> R", infer=lambda x, to: Tensor(to, x.shape), allowance=EXACT)
def _complex_cast(x: Array, *, to: DType) -> Array:
    """Cast takes no complex numbers. One becomes real by losing its imaginary part."""
    return (x if to.kind in "bc" else x.real).astype(to)


def converted(op: Ops, x: Operand, dtype: DType) -> Term:
    """A tensor or a number in a dtype, as when it is stored: floats round and integers wrap."""
    if isinstance(x, Term):
        if x.dtype == dtype:
            return Term(x.value, op)
        cast = partial(op.Cast, saturate=0)
        if {x.dtype, dtype} & typesets.COMPLEX:
            cast = partial(_complex_cast, op)
        return cast(x, to=dtype)  # type: ignore[no-any-return]
    if isinstance(x, float) and dtypes.is_integer(dtype):
        return converted(op, op.constant(x, FLOAT64), dtype)
    with np.errstate(over="ignore"):
        number = np.asarray(x, FLOAT64 if dtypes.is_float(dtype) else None)
        return op.constant((number.astype(FLOAT32) if is_16_bit(dtype) else number).astype(dtype))


def factor(op: Ops, x: Operand, dtype: DType) -> Term:
    """An operand of arithmetic in a dtype. A number may have more digits than that has."""
    if isinstance(x, Term) or not is_16_bit(dtype):
        return converted(op, x, dtype)
    single, stored = (float(converted(op, x, one).tolist()) for one in (FLOAT32, dtype))
    return op.constant(op.choose.either(NUMBER_IN_16_BITS, single, stored), dtype)


def promoted(op: Ops, *operands: Operand) -> list[Term]:
    dtype = result_type(*operands)
    return [converted(op, x, dtype) for x in operands]


def as_float(op: Ops, x: Term) -> Term:
    return converted(op, x, floating(x.dtype))


def count(op: Ops, size: int, dtype: DType) -> Term:
    """A size, which may be a symbolic dim, as a float to compute with."""
    return converted(op, op.constant(size), dtype)


def is_16_bit(dtype: DType) -> bool:
    return dtypes.is_float(dtype) and dtype.itemsize == 2


def opmath(x: Term) -> Term:
    """Floats of 16 bits are computed with in float32."""
    return x.computed_as(FLOAT32) if is_16_bit(x.dtype) else x


def arithmetic(op: Ops, dtype: DType, function: Callable[..., Any], *operands: Operand) -> Term:
    """A function of operands that are all converted to `dtype`. Integers of under 32 bits wrap
    around, and truths saturate, since C++ computes with them in a wider type."""
    terms = [factor(op, x, dtype) for x in operands]
    if dtypes.is_float(dtype) or dtype.itemsize >= 4:
        return function(*terms)  # type: ignore[no-any-return]
    return converted(op, function(*(converted(op, x, INT64) for x in terms)), dtype)

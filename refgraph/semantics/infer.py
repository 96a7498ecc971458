"""The type of one operator's results, with whatever can be known of their contents."""

from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.sizes import Size, array_of, vary
from refgraph.ir.values import Tensor, Value, span
from refgraph.semantics import shapes, table
from refgraph.semantics.choices import Choices
from refgraph.semantics.compose import NotKnown, Ops
from refgraph.semantics.operator import Attributes, Operands, Operator
from refgraph.semantics.rules import RuleViolation


def infer(operator: Operator, operands: Operands, attributes: Attributes) -> list[Value]:
    try:
        if operator.infer is None:
            return _expand(operator, operands, attributes)
        results = operator.result_types(operands, attributes)
    except RuleViolation as violation:
        operator.attach_label(violation)
        raise
    return _propagate(operator, operands, attributes, results) if operator.propagate else results


_TYPING = Ops(infer, table.newest, Choices())


def _expand(operator: Operator, operands: Operands, attributes: Attributes) -> list[Value]:
    try:
        return _TYPING.expand(operator, operands, attributes)
    except NotKnown:
        count = attributes.get("results", len(operator.signature.outputs))
        return [operator.typed(position, None, operands) for position in range(count)]


def _propagate(
    operator: Operator, operands: Operands, attributes: Attributes, results: list[Value]
) -> list[Value]:
    """Computes small results, so that a shape built by Shape, Gather and Concat stays known."""
    types = [x for x in results if isinstance(x, Tensor) and _small(x)]
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if len(types) < len(results) or all(x.data is None and x.symbolic is None for x in tensors):
        return results
    arrays: list[Array | None] = []
    for operand in operands:
        known = shapes.contents(operand) if isinstance(operand, Tensor) else None
        if known is None and operand is not None:
            return results
        arrays.append(known)
    symbolic = any(x.data is None for x in tensors)
    if operator.propagate is operator.meaning:
        # The meaning can carry dims in its data, but an index or an axis has to be a number.
        carried = operator.signature.outputs[0].type
        slots = [operator.signature.input(i).type for i, x in enumerate(operands) if x is not None]
        if any(x.data is None and slot != carried for x, slot in zip(tensors, slots, strict=True)):
            return results
    if operator.allowance.magnitude and not all(dtypes.is_integer(x.dtype) for x in types):
        return results  # how a float result rounds is a choice, so it is not known in advance
    assert operator.propagate
    with np.errstate(all="ignore"):
        answer = operator.propagate(*arrays, **attributes)
    if answer is None:
        return results
    answers = answer if operator.signature.several_outputs else [answer]
    return [_holding(x, one, symbolic) for x, one in zip(types, answers, strict=False)]


def _small(x: Tensor) -> bool:
    sizes = shapes.all_known(x.shape)
    return sizes is not None and not vary(sizes) and span(x.shape) <= shapes.MAX_PROPAGATED


def _holding(x: Tensor, answer: Any, symbolic: bool) -> Tensor:
    answer = array_of([answer], ()) if type(answer) is Size else answer
    array = np.asarray(answer, object if symbolic else None)
    if not symbolic:
        return Tensor(x.dtype, x.shape, array.astype(x.dtype, copy=False))
    if undecided := {item for item in array.flat if isinstance(item, dims.Expr)}:
        # One comparison that cannot be decided does not cost the answers to the others.
        truths = x.dtype == dtypes.BOOL and undecided == {dims.UNKNOWN}
        keep = truths or dtypes.is_integer(x.dtype)
        return Tensor(x.dtype, x.shape, symbolic=array) if keep else x
    if vary(array.flat):
        return Tensor(x.dtype, x.shape, symbolic=array) if dtypes.is_integer(x.dtype) else x
    if dtypes.is_integer(x.dtype):
        low, high = dtypes.bounds(x.dtype)
        if not all(low <= item <= high for item in array.flat):
            return x
    return Tensor(x.dtype, x.shape, array.astype(x.dtype))

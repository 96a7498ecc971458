"""How a primitive's NumPy function is applied: widen, compute, and let the policy add error."""

from typing import Any, cast

import numpy as np

from refgraph.deadline import check_time
from refgraph.interpreter.policies import Canonical
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor, Value, shapes_differ
from refgraph.semantics.allowances import MOVED, Allowance
from refgraph.semantics.choices import OVERFLOW, Choices
from refgraph.semantics.operator import Attributes, Operands, Operator

WIDENED = 2**23
"""A product's second operand of more elements is widened in blocks, each a quarter of this."""


def compute(
    operator: Operator,
    operands: Operands,
    attributes: Attributes,
    types: list[Value],
    policy: Canonical,
) -> list[Value]:
    tensors = cast(list[Tensor | None], operands)
    if operator.by_columns and len(blocks := _column_blocks(tensors[1])) > 1:
        (whole,) = cast(list[Tensor], types)
        parts = []
        for block in blocks:
            check_time()
            due = Tensor(whole.dtype, (*(whole.shape or ())[:-1], block.array.shape[-1]))
            parts += compute(operator, [operands[0], block], attributes, [due], policy)
        joined = np.concatenate([x.array for x in cast(list[Tensor], parts)], -1)
        return [Tensor(whole.dtype, joined.shape, joined)]
    arrays = _widened(tensors, operator.allowance, policy)
    if "dtypes" in operator.signature.context:
        attributes = {**attributes, "dtypes": [x and x.dtype for x in tensors]}

    results: list[Value] = []
    answers = _call(operator, arrays, attributes, policy)
    for position, (answer, type_) in enumerate(zip(answers, types, strict=False)):
        assert isinstance(type_, Tensor)
        array = _held(answer, type_.dtype, operator)
        if dtypes.is_float(type_.dtype):
            array = policy.perturb(array, type_.dtype, operator.allowance, arrays, attributes)
        elif OVERFLOW in operator.open and dtypes.is_integer(type_.dtype):
            wrapped = _wrapped(array, position, operator, arrays, attributes)
            array = policy.undefined(OVERFLOW, array, wrapped)
        # The rule gives the canonical shape. Only the answer to an open question can differ.
        fits = array.shape == type_.shape or not shapes_differ(array.shape, type_.shape)
        assert fits or _met_question(policy), f"{operator.name} gave {array.shape} for {type_}"
        results.append(Tensor(type_.dtype, array.shape, array))
    return results


def _column_blocks(x: Tensor | None) -> list[Tensor]:
    if x is None or x.array.size <= WIDENED or x.array.ndim < 2 or x.array.dtype != x.dtype:
        return []
    if not dtypes.is_float(x.dtype):
        return []
    columns = x.array.shape[-1]
    width = max(WIDENED // 4 * columns // x.array.size, 1)
    return [Tensor.of(x.array[..., at : at + width]) for at in range(0, columns, width)]


def _held(answer: Any, dtype: dtypes.DType, operator: Operator) -> Array:
    """A result in its dtype, or as float64 if it is a float that has yet to be rounded."""
    array = np.asarray(answer, dtypes.STRING if dtype == dtypes.STRING else None)
    wide = dtypes.is_float(dtype) and (array.dtype != dtype or operator.allowance.magnitude)
    return array.astype(np.float64 if wide else dtype, copy=False)


def _met_question(policy: Canonical) -> bool:
    return any(event.path == tuple(policy.path) for event in policy.events)


def _widened(
    tensors: list[Tensor | None], allowance: Allowance, policy: Canonical
) -> list[Array | None]:
    """Floats as float64. Those that are only moved stay narrow, unless one is wide already."""
    moved = allowance is MOVED
    narrow = moved and not any(x and x.array.dtype != x.dtype for x in tensors)

    def array(x: Tensor) -> Array:
        if narrow or not dtypes.is_float(x.dtype):
            return x.array
        wide = x.array.astype(np.float64, copy=False)
        return wide if moved else policy.read(wide, x.dtype, allowance)

    return [None if x is None else array(x) for x in tensors]


def _call(
    operator: Operator, arrays: list[Array | None], attributes: Attributes, choices: Choices
) -> Any:
    signature = operator.signature
    choose = {"choose": choices} if "choose" in signature.context else {}
    answer = operator.meaning(*arrays, **attributes, **choose)
    return answer if signature.several_outputs else [answer]


def _wrapped(
    result: Array, position: int, operator: Operator, arrays: list[Array | None], given: Attributes
) -> Array:
    """Where an integer result overflowed, found by a second run on floats, which cannot wrap."""
    signature, shadows = operator.signature, list(arrays)
    for i, x in enumerate(arrays):
        if x is not None and signature.input(i).type == signature.outputs[0].type:
            shadows[i] = x.astype(np.float64)
    estimate = _call(operator, shadows, given, Choices())[position]
    # Wrapping moves a result by a multiple of 2**bits, far more than the estimate is off.
    return np.asarray(np.abs(estimate - result) > 2.0 ** (dtypes.TABLE[result.dtype].bits - 1))

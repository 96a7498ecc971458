"""How a primitive's NumPy function is applied: widen, compute, and let the policy add error."""

from typing import Any, cast

import numpy as np

from refgraph.interpreter.policies import Canonical
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor, Value, shapes_differ
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.choices import OVERFLOW, Choices
from refgraph.semantics.operator import Attributes, Operands, Operator


def compute(
    operator: Operator,
    operands: Operands,
    attributes: Attributes,
    types: list[Value],
    policy: Canonical,
) -> list[Value]:
    tensors = cast(list[Tensor | None], operands)
    arrays = _arrays(tensors, operator.allowance is MOVED, policy)
    if "dtypes" in operator.signature.context:
        attributes = {**attributes, "dtypes": [x and x.dtype for x in tensors]}

    results: list[Value] = []
    answers = _call(operator, arrays, attributes, policy)
    for position, (answer, type_) in enumerate(zip(answers, types, strict=False)):
        assert isinstance(type_, Tensor)
        array = np.asarray(answer, dtypes.STRING if type_.dtype == dtypes.STRING else None)
        if dtypes.is_float(type_.dtype):
            if array.dtype != type_.dtype or operator.allowance.magnitude:
                array = array.astype(np.float64, copy=False)
            array = policy.perturb(array, type_.dtype, operator.allowance, arrays, attributes)
        else:
            array = array.astype(type_.dtype, copy=False)
            if OVERFLOW in operator.open and dtypes.is_integer(type_.dtype):
                wide = [x if x is None else _shadow(operator, i, x) for i, x in enumerate(arrays)]
                estimate = _call(operator, wide, attributes, Choices())[position]
                array = policy.undefined(OVERFLOW, array, _wrapped(array, estimate))
        # The rule gives the canonical shape. Only the answer to an open question can differ.
        fits = array.shape == type_.shape or not shapes_differ(array.shape, type_.shape)
        assert fits or _met_question(policy), f"{operator.name} gave {array.shape} for {type_}"
        results.append(Tensor(type_.dtype, array.shape, array))
    return results


def _met_question(policy: Canonical) -> bool:
    return any(event.path == tuple(policy.path) for event in policy.events)


def _arrays(tensors: list[Tensor | None], moved: bool, policy: Canonical) -> list[Array | None]:
    """Floats as float64. Those that are only moved stay narrow, unless one is wide already."""
    narrow = moved and not any(x and x.array.dtype != x.dtype for x in tensors)

    def array(x: Tensor) -> Array:
        if narrow or not dtypes.is_float(x.dtype):
            return x.array
        wide = x.array.astype(np.float64, copy=False)
        return wide if moved else policy.read(wide, x.dtype)

    return [None if x is None else array(x) for x in tensors]


def _call(
    operator: Operator, arrays: list[Array | None], attributes: Attributes, choices: Choices
) -> Any:
    signature = operator.signature
    choose = {"choose": choices} if "choose" in signature.context else {}
    answer = operator.meaning(*arrays, **attributes, **choose)
    return answer if signature.several_outputs else [answer]


def _shadow(operator: Operator, position: int, x: Array) -> Array:
    """An operand of the result's type as floats, on which the meaning cannot wrap around."""
    signature = operator.signature
    return (
        x.astype(np.float64) if signature.input(position).type == signature.outputs[0].type else x
    )


def _wrapped(result: Array, estimate: Array) -> Array:
    """Wrapping moves a result by a multiple of 2**bits, far more than a float estimate is off."""
    return np.asarray(np.abs(estimate - result) > 2.0 ** (dtypes.TABLE[result.dtype].bits - 1))

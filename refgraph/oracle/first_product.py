"""The first product of a node or a stretch has the same operands in every run, and most of the
arithmetic. So it is computed once, and so is the sum of its terms' magnitudes."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import wraps
from itertools import starmap, zip_longest
from typing import Any

import numpy as np

from refgraph.interpreter.primitives import WIDENED
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor, Value
from refgraph.oracle.blocks import BLOCK
from refgraph.semantics.operator import Attributes, Form, Operands, Operator


class FirstProduct:
    def __init__(self) -> None:
        self._seen: tuple[Operator, Operands, Attributes] | None = None
        self._stand_in: tuple[Operator, Operands]

    def stand_in(
        self, operator: Operator, operands: Operands, attributes: Attributes
    ) -> tuple[Operator, Operands]:
        """For that product, an operator that remembers, and its operands already widened."""
        if not self._seen and _is_large_product(operator, operands):
            self._seen = operator, operands, attributes
            wide = [None if x is None else _widened(x) for x in operands]
            arrays = [None if x is None else x.array for x in wide]
            self._stand_in = _remembering(operator, arrays), wide
        if not self._seen or operator is not self._seen[0] or attributes != self._seen[2]:
            return operator, operands
        is_same = all(starmap(_is_same, zip_longest(operands, self._seen[1])))
        return self._stand_in if is_same else (operator, operands)


def _is_large_product(operator: Operator, operands: Operands) -> bool:
    if operator.form is not Form.PRIMITIVE or operator.signature.context:
        return False
    sizes = [x.array.size for x in operands if isinstance(x, Tensor) and dtypes.is_float(x.dtype)]
    return bool(operator.allowance.sum) and len(sizes) > 1 and BLOCK < max(sizes) <= WIDENED


def _widened(x: Any) -> Tensor:
    wide = x.array.astype(np.float64, copy=False) if dtypes.is_float(x.dtype) else x.array
    return Tensor(x.dtype, x.shape, wide)


def _is_same(a: Value | None, b: Value | None) -> bool:
    """Two views of the same memory count, as of a weight that each run transposes."""
    if not isinstance(a, Tensor) or not isinstance(b, Tensor):
        return a is b
    return a.dtype == b.dtype and a.array.__array_interface__ == b.array.__array_interface__


def _remembering(operator: Operator, arrays: list[Array | None]) -> Operator:
    """A sampled run may still read an operand in another way. It then gets a result of its own."""
    allowance, known = operator.allowance, dict[Any, Array]()
    assert allowance.sum

    def once(key: Any, function: Callable[..., Array], *given: Any, **attributes: Any) -> Array:
        if key not in known:
            known[key] = function(*given, **attributes)
        return known[key]

    @wraps(operator.meaning)
    def meaning(*given: Any, **attributes: Any) -> Any:
        if all(x is y for x, y in zip(given, arrays, strict=True)):
            return once("result", operator.meaning, *given, **attributes)
        return operator.meaning(*given, **attributes)

    def size(result: Array, *given: Any, sum_: Any = allowance.sum, **attributes: Any) -> Array:
        if result is known.get("result") and np.isfinite(result.sum()):
            return once(given[0].dtype, sum_.size, result, *given, **attributes)
        return sum_.size(result, *given, **attributes)  # type: ignore[no-any-return]

    allowance = replace(allowance, sum=replace(allowance.sum, size=size))
    signature = copy(operator.signature)  # with all that it has worked out
    vars(signature)["meaning"] = meaning
    return replace(operator, signature=signature, allowance=allowance)

"""Steps of this domain's composites that are no standard operator. No node names them."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, TypeAlias, TypeVar, Unpack

from refgraph.ir.dtypes import Array, DType
from refgraph.ir.graphs import ATEN_DOMAIN
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops
from refgraph.semantics.domains import onnx
from refgraph.semantics.domains.aten.overloads import TYPES
from refgraph.semantics.operator import Family, Operator, Primitive

T = TypeVar("T")

Step: TypeAlias = Callable[..., Any]
"""It takes `op`, and then operands and attributes."""

_family = Family("Steps", ATEN_DOMAIN)


def _step(operator: Operator) -> Step:
    def step(op: Ops, *operands: Any, **attributes: Any) -> Any:
        return op.use(operator, operator.versions[-1], *operands, **attributes)

    return step


def primitive(signature: str, **traits: Unpack[Primitive]) -> Callable[[Callable[..., Any]], Step]:
    def define(meaning: Callable[..., Any]) -> Step:
        typed: Primitive = {"types": TYPES, **traits}
        _family.primitive(meaning.__name__.lstrip("_"), (1,), signature, **typed)(meaning)
        return _step(_family.operators[-1])

    return define


class _Settled(Choices):
    def __init__(self, choose: Choices, question: Unspecified, answer: int) -> None:
        self._choose, self._question, self._answer = choose, question, answer

    def either(self, question: Unspecified, canonical: T, *others: T) -> T:
        if question is self._question:
            return (canonical, *others)[self._answer]
        return self._choose.either(question, canonical, *others)

    def undefined(
        self, question: Unspecified, canonical: Array, where: Array | bool = True
    ) -> Array:
        is_settled = question is self._question
        return canonical if is_settled else self._choose.undefined(question, canonical, where)

    def rounded(self, x: Array, dtype: DType, units: float = 0) -> Array:
        return self._choose.rounded(x, dtype, units)


def settled(name: str, question: Unspecified, answer: int = 0, **allowed: Any) -> Step:
    """A standard primitive, with PyTorch's answer to a question that ONNX leaves open. The answer
    is a position among those offered, and 0 is the canonical one. `allowed` replaces fields of
    its allowance."""
    operator = onnx.DOMAIN.lookup(name, onnx.DOMAIN.newest)
    assert question in operator.open

    @wraps(operator.meaning)
    def meaning(*arrays: Array | None, choose: Choices, **attributes: Any) -> Any:
        return operator.meaning(*arrays, choose=_Settled(choose, question, answer), **attributes)

    signature = replace(operator.signature, meaning=meaning)
    allowance = replace(operator.allowance, **allowed) if allowed else operator.allowance
    return _step(replace(operator, domain=ATEN_DOMAIN, signature=signature, allowance=allowance))

"""Typing one node with the verifier's own steps, even if some of its operands have no dtype."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from refgraph.errors import GraphError, RefgraphError
from refgraph.ir import dtypes
from refgraph.ir.analysis import is_generic
from refgraph.ir.dtypes import DType
from refgraph.ir.graphs import ONNX_DOMAIN, OWN_DOMAIN, Function, FunctionId, Node, Region
from refgraph.ir.values import Tensor, Value, join_shapes, same_type
from refgraph.semantics import table, typesets
from refgraph.semantics.effects import Timeline
from refgraph.semantics.link import Linker, Step
from refgraph.semantics.rules import RuleViolation
from refgraph.semantics.verify import Verifier

NO_DTYPE: DType = np.dtype("V1")
UNTYPED = Tensor(NO_DTYPE, None)
"""A result of which nothing is known. One with `NO_DTYPE` may still have a shape."""

EMPTY = Region("graph", (), (), ())
_STAND_INS = (dtypes.FLOAT32, dtypes.FLOAT64, dtypes.INT64, dtypes.INT32, *dtypes.TABLE)


def is_typed(value: Value) -> bool:
    return not isinstance(value, Tensor) or value.dtype != NO_DTYPE


class Checked(NamedTuple):
    results: list[Value]
    step: Step | None
    """None unless the verifier could check the node in full."""


class Typer:
    def __init__(self, functions: Iterable[Function] = ()) -> None:
        self.functions = {function.id: function for function in functions}
        self._linker, self._verifier = Linker(self.functions), Verifier()
        self._timeline = Timeline()
        self._foreign: dict[FunctionId, bool] = {}

    def add(self, function: Function) -> None:
        self.functions[function.id] = function
        if any(self._foreign.values()):  # what one of them lacked may be this function
            self._foreign.clear()

    def is_foreign(self, node: Node) -> bool:
        """Whether it is or holds an operator of a domain that the specification leaves out."""
        return any(map(self._is_foreign, node.walk()))

    def _is_foreign(self, node: Node) -> bool:
        key = node.callee
        if key not in self.functions:
            return key.domain not in (ONNX_DOMAIN, OWN_DOMAIN) and not table.definitions(*key[:2])
        if key not in self._foreign:
            self._foreign[key] = False  # ends a recursion, which the linker then reports
            self._foreign[key] = any(map(self._is_foreign, self.functions[key].body.walk()))
        return self._foreign[key]

    def can_link(self, node: Node) -> bool:
        return not self.is_foreign(node) and not is_generic(node)

    def link(self, node: Node) -> Step:
        return self._linker.node(node)

    def type(self, node: Node, types: Mapping[str, Value]) -> Checked:
        unknown: list[Value] = [UNTYPED] * len(node.outputs)
        if not self.can_link(node):
            return Checked(unknown, None)
        try:
            step = self.link(node)
            operands = {name: types[name] for name in step.reads}
            if all(map(is_typed, operands.values())):
                return Checked(self._verify(step, operands, self._timeline), step)
            return Checked(self._without_dtypes(step, operands) or unknown, None)
        except RuleViolation as violation:
            raise violation.as_error(GraphError) from None

    def _verify(self, step: Step, operands: Mapping[str, Value], timeline: Timeline) -> list[Value]:
        typing = self._verifier.node(step, operands, timeline)
        return [(name and typing.types[name]) or UNTYPED for name in step.node.outputs]

    def _without_dtypes(self, step: Step, operands: dict[str, Value]) -> list[Value] | None:
        """Types the node twice, with different dtypes standing in, and keeps what both agree on.

        So a Cast or a Shape has a dtype whatever it reads, and a Relu keeps a shape.
        """
        signature, node = step.operator.signature, step.node
        known = [operands[x] if x and is_typed(operands[x]) else None for x in node.inputs]
        trials = [dict(operands), dict(operands)]
        for position, name in enumerate(node.inputs):
            slot, operand = signature.input(position), operands.get(name)
            if not isinstance(operand, Tensor) or is_typed(operand):
                continue
            if slot.kind or not slot.type:
                return [operand] if (node.domain, node.op) == (ONNX_DOMAIN, "Identity") else None
            if (fixed := signature.dtype_for(slot, known)) is not None:
                choices = [fixed]
            else:
                allowed = typesets.in_force(signature.types[slot.type], node.opset)
                choices = [dtype for dtype in dict.fromkeys(_STAND_INS) if dtype in allowed]
            for trial, dtype in zip(trials, choices * 2, strict=False):
                trial[name] = replace(operand, dtype=dtype)
        if step.bodies:
            return None
        try:
            first, second = (self._verify(step, trial, Timeline()) for trial in trials)
        except (RuleViolation, RefgraphError):
            return None  # it may be the stand-in that is wrong
        return list(map(_agreed, first, second))


def _agreed(a: Value, b: Value) -> Value:
    if same_type(a, b):
        return a
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return Tensor(a.dtype if a.dtype == b.dtype else NO_DTYPE, join_shapes(a.shape, b.shape))
    return UNTYPED


def is_pure(step: Step) -> bool:
    """Whether the same operands always give the same results, and nothing else happens."""
    if step.operator.has_effect or step.operator.is_random:
        return False
    return all(is_pure(inner) for body in step.bodies.values() for inner in body.steps)

"""The language in which a pattern says what it looks for: `Div(x, s := Sqrt(y) | Abs(y))`.

It is a part of Python's syntax. See `docs/optimising.md`.
"""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from refgraph.errors import InputError
from refgraph.ir import dtypes
from refgraph.ir.graphs import ONNX_DOMAIN, Node
from refgraph.passes.worklist import WorklistGraph
from refgraph.semantics import table
from refgraph.semantics.link import Step

_ANYTHING = "_"


@dataclass(frozen=True)
class Match:
    values: dict[str, str | tuple[str, ...]]
    """The value, or for `*rest` the values, that each variable stands for."""
    nodes: tuple[Node, ...] = ()
    """The root first. A node is listed once for each way that leads to it."""
    rank: int = 0
    """The highest rank of a constant that matched a number."""


def parse(text: str) -> ast.expr:
    try:
        form = ast.parse(f"({text})", mode="eval").body
    except SyntaxError as error:
        raise InputError(f"cannot read the pattern {text!r}: {error.msg}") from None
    _check(form)
    return form


def _check(form: ast.expr) -> None:
    match form:
        case ast.Name() | ast.Starred(ast.Name()):
            parts = []
        case ast.NamedExpr(_, inner):
            parts = [inner]
        case ast.BinOp(left, ast.BitOr(), right):
            parts = [left, right]
        case ast.Call(callee, operands, keywords):
            if not table.definitions(*_operator(callee)):
                raise InputError(f"a pattern names the unknown operator {ast.unparse(callee)!r}")
            if not all(keyword.arg and _literal(keyword.value) is not None for keyword in keywords):
                raise InputError(f"the attributes in {ast.unparse(form)!r} have to be literals")
            parts = operands
        case _ if isinstance(_literal(form), int | float):
            parts = []
        case _:
            raise InputError(f"a pattern cannot hold {ast.unparse(form)!r}")
    for part in parts:
        _check(part)


def _literal(form: ast.expr) -> object:
    try:
        return ast.literal_eval(form)
    except ValueError:
        return None


def _operator(callee: ast.expr) -> tuple[str, str]:
    if isinstance(callee, ast.Attribute):
        return ast.unparse(callee.value), callee.attr
    return ONNX_DOMAIN, getattr(callee, "id", "")


def variables(form: ast.expr) -> set[str]:
    return {part.id for part in ast.walk(form) if isinstance(part, ast.Name)}


def roots(form: ast.expr) -> set[str]:
    """The operators at which a match can end; the empty name stands for all."""
    match form:
        case ast.Call(callee):
            return {_operator(callee)[1]}
        case ast.NamedExpr(_, inner):
            return roots(inner)
        case ast.BinOp(left, _, right):
            return roots(left) | roots(right)
    return {""}


@lru_cache(maxsize=8192)
def _alternatives(form: ast.expr, op: str) -> tuple[ast.expr, ...]:
    """Those of `a | b | c` that may fit the result of this operator, in their order."""
    if isinstance(form, ast.BinOp):
        return _alternatives(form.left, op) + _alternatives(form.right, op)
    return (form,) if {op, ""} & roots(form) else ()


@dataclass(frozen=True)
class Matcher:
    graph: WorklistGraph
    root: Node

    def matches(self, form: ast.expr) -> Iterator[Match]:
        """Every way in which the form fits the nodes that end at the root."""
        for found in self._value(form, self.root.outputs[0], Match({})):
            yield found if found.nodes else replace(found, nodes=(self.root,))

    def maker(self, name: str) -> Node | None:
        return self.root if name in self.root.outputs else self.graph.makers.get(name)

    def step(self, node: Node) -> Step | None:
        """The node's meaning, if a pattern may rely on it and replace it."""
        context = self.graph.context
        if node.callee in context.program.functions or node in context.analysis.failing:
            return None
        return None if context.effects.must_stay(node) else context.analysis.step(node)

    def _value(self, form: ast.expr, name: str, so_far: Match) -> Iterator[Match]:
        if not name:
            return
        match form:
            case ast.Name(variable):
                yield from _bound(so_far, variable, name)
            case ast.Call():
                yield from self._node(form, name, so_far)
            case ast.NamedExpr(ast.Name(variable), inner):
                for named in _bound(so_far, variable, name):
                    yield from self._value(inner, name, named)
            case ast.BinOp():
                node = self.maker(name)
                for choice in _alternatives(form, node.op if node else ""):
                    yield from self._value(choice, name, so_far)
            case _:
                data = self.graph.analysis.data(name)
                if data is not None and _is_number(data, ast.literal_eval(form)):
                    yield replace(so_far, rank=max(so_far.rank, data.ndim))

    def _node(self, form: ast.Call, name: str, so_far: Match) -> Iterator[Match]:
        node = self.maker(name)
        if node is None or (node.domain, node.op) != _operator(form.func):
            return
        if node.outputs[0] != name or (step := self.step(node)) is None:
            return
        for keyword in form.keywords:
            wanted = ast.literal_eval(keyword.value)
            found = step.attributes.get(keyword.arg or "")
            if found != (tuple(wanted) if isinstance(wanted, list) else wanted):
                return
        so_far = Match(so_far.values, (*so_far.nodes, node), so_far.rank)
        inputs = node.inputs
        while inputs and not inputs[-1]:
            inputs = inputs[:-1]
        yield from self._operands(form.args, inputs, so_far)
        if step.operator.commutative:
            yield from self._operands(form.args, inputs[::-1], so_far)

    def _operands(
        self, forms: Sequence[ast.expr], names: tuple[str, ...], so_far: Match
    ) -> Iterator[Match]:
        match forms:
            case [] if not names:
                yield so_far
            case [ast.Starred(ast.Name(variable))]:
                yield from _bound(so_far, variable, names)
            case [first, *rest] if names:
                for found in self._value(first, names[0], so_far):
                    yield from self._operands(rest, names[1:], found)


def _bound(so_far: Match, variable: str, value: str | tuple[str, ...]) -> Iterator[Match]:
    if variable == _ANYTHING:
        yield so_far
    elif so_far.values.get(variable, value) == value:
        yield Match({**so_far.values, variable: value}, so_far.nodes, so_far.rank)


def _is_number(data: dtypes.Array, number: float) -> bool:
    """One element, which is the number as nearly as its dtype can say it; no tolerance beyond."""
    if data.size != 1:
        return False
    if not dtypes.is_float(data.dtype):
        return bool(data.item() == number)
    with np.errstate(over="ignore"):
        return dtypes.round_to(np.array(float(number)), data.dtype).tobytes() == data.tobytes()

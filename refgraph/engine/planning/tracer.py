"""Turns nodes into operations for given shapes, until a node needs the contents of a value."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeAlias, TypeGuard, cast

from refgraph.engine.planning import breaks, specialisation
from refgraph.engine.planning.breaks import Break
from refgraph.engine.planning.decompositions import DECOMPOSITIONS
from refgraph.engine.planning.derived import Derived, on_sizes, simplest
from refgraph.engine.planning.plan import (
    Call,
    Kind,
    Op,
    Path,
    Placement,
    Planned,
    Segment,
    sizes_of,
)
from refgraph.engine.planning.specialisation import (
    MOST_STATIC,
    Fixed,
    Static,
    is_open,
    is_static,
    stand_in,
    static,
)
from refgraph.errors import LimitError, RefgraphError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.limits import WIDEST, Limits
from refgraph.interpreter.policies import Canonical, rounded
from refgraph.ir import dtypes, sizes
from refgraph.ir.dims import Expr
from refgraph.ir.graphs import OWN_DOMAIN
from refgraph.ir.values import Chain, Tensor, Value
from refgraph.semantics import shapes, table
from refgraph.semantics.choices import Choices
from refgraph.semantics.compose import NotKnown, Ops
from refgraph.semantics.domains.onnx.flow.control import CALL
from refgraph.semantics.infer import infer
from refgraph.semantics.link import Block, Step
from refgraph.semantics.operator import Attributes, Form, Operands, Operator
from refgraph.semantics.rules import RuleViolation

Locals: TypeAlias = dict[str, Value | None]

MOST_OPS = 200_000
"""A call that would make a segment larger breaks it, so nested calls cannot multiply for ever."""

MOST_STEPS = 20_000
"""A composite with a longer expansion, such as a long LSTM, stays whole."""

MOST_KEPT = 2**18
"""A result made of constants is kept between runs if it has no more elements than this, or than
its operands."""

_TRANSPARENT = {table.newest(name)[0] for name in ("Constant", "Identity", "Shape", "Size")}
_TRANSPARENT |= {table.lookup(OWN_DOMAIN, x, 1) for x in ("Transfer", "ChainStart", "ChainMerge")}
"""Their meanings work on stand-ins too, and leave nothing to do."""

_IF = table.newest("If")[0]
_PRINT, _TRANSFER = (table.lookup(OWN_DOMAIN, name, 1) for name in ("Print", "Transfer"))


class Context(Protocol):
    """What a trace asks of the planner."""

    limits: Limits
    kind_of: Callable[[Op], Kind]

    def constants(self, block: Block) -> Mapping[str, Tensor]: ...

    def function(self, block: Block, arguments: Operands, derived: Derived | None) -> Segment: ...


class _NoKernel(Exception):
    """A step of an expansion would run on the reference, and so the whole composite does."""


class Tracer:
    def __init__(self, context: Context, derived: Derived | None) -> None:
        """`derived` is None if no size is open."""
        self._context, self._derived = context, derived
        self.ops: list[Op | Call] = []
        self.nodes: list[Planned] = []
        self.weights: dict[Value, Tensor] = {}
        self.size = self.entered = 0
        self._stand_ins: dict[Tensor, Value] = {}
        self._path: Path = ()
        self._last_step = 0
        small = min(MOST_STATIC * WIDEST, context.limits.tensor_bytes)
        self._host = Interpreter(Canonical(), Limits(small))
        self._steps = Ops(self._step, table.newest, Choices())

    def node(self, step: Step, block: Block, scope: Locals, outer: Path = ()) -> None:
        """Adds a node's results to `scope`, or raises Break and leaves all as it was."""
        before = len(self.ops), len(self.nodes), self.size, self.entered
        self._path = path = (*outer, step.node)
        operands = tuple([self.read(x, block, scope) if x else None for x in step.node.inputs])
        try:
            results = self._results(step, operands, block, scope)
        except (Break, RuleViolation, RefgraphError) as stop:
            del self.ops[before[0] :], self.nodes[before[1] :]
            self.size, self.entered = before[2:]
            # The run reports a failure when it gets there, after all that should come first.
            raise stop if isinstance(stop, Break) else Break(breaks.FAILS) from None
        self.nodes.append(Planned(path, step, operands, tuple(results)))
        scope.update(zip(step.node.outputs, results, strict=False))

    def read(self, name: str, block: Block, scope: Locals) -> Value | None:
        if name not in scope:
            return self._hide(self._context.constants(block)[name])
        value = scope[name]
        return simplest(value) if type(value) is Tensor and value.symbolic is not None else value

    def _hide(self, constant: Tensor) -> Value:
        if isinstance(constant, Static):
            return constant
        if constant not in self._stand_ins:
            self._stand_ins[constant] = hidden = stand_in(constant)
            self.weights[hidden] = constant
        return self._stand_ins[constant]

    def _results(self, step: Step, operands: Operands, block: Block, scope: Locals) -> list[Value]:
        operator = step.operator
        if operator is CALL:
            return self._call(step.bodies["body"], operands)
        if operator is _IF:
            operands = self._pinned(operands, lambda _: True) or operands
        if operator is _IF and isinstance(operands[0], Static):
            taken = step.bodies["then_branch" if shapes.single(operands[0]) else "else_branch"]
            captured = {name: self.read(name, block, scope) for name in taken.region.captures}
            return self._branch(taken, captured)
        if step.bodies or operator is _PRINT:
            raise breaks.at(operator)
        if operator in _TRANSPARENT and not self._is_copy(step, operands):
            result = operator.meaning(*operands, **step.attributes)
            if type(result) is Tensor and result.data is not None:
                result = self._hide(specialisation.constant(result))
            return [result]
        first = len(self.ops)
        results = self._apply(operator, operands, step.attributes)
        for op in self.ops[first:]:
            assert isinstance(op, Op)
            op.inner = set(op.results).isdisjoint(results)
        return [static(rounded(x)) if _is_known(x) else x for x in results]

    def _is_copy(self, step: Step, operands: Operands) -> bool:
        """Whether it is a Transfer of a run-time value, on an engine that has several memories."""
        x = operands[0] if step.operator is _TRANSFER else None
        if type(x) is not Tensor:
            return False
        op = Op(step.operator, (x,), step.attributes, (x,), self._path)
        return self._context.kind_of(op) is Kind.MOVE

    def _branch(self, block: Block, scope: Locals) -> list[Value]:
        path = self._path
        self.entered += 1
        for step in block.steps:
            self.node(step, block, scope, path)
        outputs = (self.read(port.name, block, scope) for port in block.region.outputs)
        return [value for value in outputs if value is not None]

    def _call(self, block: Block, operands: Operands) -> list[Value]:
        # The less the body is told, the more calls share its plan.
        told = [self._as_weight(x) for x in operands]
        plan = partial(self._context.function, block, derived=self._derived)
        body = plan(told)
        if body.reason and any(a is not b for a, b in zip(told, operands, strict=True)):
            body = plan(told := list(operands))
        if body.reason and (known := self._pinned(told, lambda x: not plan(x).reason)):
            body = plan(told := known)
        if body.reason:
            raise Break(body.reason)
        if self.size + body.size > MOST_OPS:
            raise Break(breaks.TOO_LARGE)
        self.size, self.entered = self.size + body.size + 1, self.entered + body.entered + 1
        given = dict(zip((port.name for port in block.region.inputs), told, strict=False))
        arguments = tuple(x for name in body.inputs if (x := given[name]) is not None)
        results = {name: stand_in(value) for name, value in body.outputs.items()}
        for name, result in results.items() if self._derived else ():
            cast(Derived, self._derived).alias(result, body.outputs[name])
        self.ops.append(Call(body, arguments, tuple(results.values()), self._path))
        return [results[port.name] for port in block.region.outputs]

    def _as_weight(self, x: Value | None) -> Value | None:
        if isinstance(x, Static) and dtypes.is_float(x.dtype):
            return self._hide(Fixed(x.dtype, x.shape, x.data))
        return x

    def _apply(self, operator: Operator, operands: Operands, attributes: Attributes) -> list[Value]:
        """A node or a step: computed now, or given to a kernel, or expanded, or left whole."""
        pure = operator.form is not Form.STRUCTURAL and not operator.is_random
        present = [x for x in operands if x is not None]
        if pure and all(map(_is_known, present)):
            known = self._on_host(operator, operands, attributes)
            if known is not None:
                return known
        derived = self._derived
        if not (pure and derived and all(_is_known(x) or x in derived for x in present)):
            return self._at_run_time(operator, operands, attributes, pure)
        listed = all(is_static(x) or _is_known(x) for x in present)
        if listed and (found := on_sizes(operator, operands, attributes)):
            return found
        results = self._at_run_time(operator, operands, attributes, pure)
        derived.note(operator, operands, attributes, results)
        return results

    def _at_run_time(
        self, operator: Operator, operands: Operands, attributes: Attributes, pure: bool
    ) -> list[Value]:
        try:
            results = self._types(operator, operands, attributes)
        except Break:
            if self._derived and (ends := self._derived.whole_range(operator, operands)):
                to, steps = (
                    cast(Tensor, operands[0]).dtype,
                    Ops(self._apply, table.newest, Choices()),
                )
                return [steps.Cast(steps.Range(*ends, 1), to=to).value]
            if known := self._pinned(operands, partial(self._has_types, operator, attributes)):
                return self._apply(operator, known, attributes)
            raise
        op = Op(operator, tuple(operands), attributes, tuple(results), self._path)
        op.kind = self._context.kind_of(op)
        if pure and all(map(_is_constant, operands)) and _is_worth_keeping(op):
            op.kind = Kind.VIEW if op.kind is Kind.VIEW else Kind.ONCE
            op.results = tuple(Fixed(x.dtype, x.shape) for x in results if isinstance(x, Tensor))
        if op.kind is Kind.REFERENCE:
            has_steps = (pure and operator.form is Form.COMPOSITE) or operator in DECOMPOSITIONS
            if has_steps and (expanded := self._expand(op)) is not None:
                return expanded
            if known := self._pinned(operands, partial(self._gains, op)):
                return self._apply(operator, known, attributes)
        self.ops.append(op)
        self.size += 1
        return list(op.results)

    def _pinned(
        self, operands: Operands, helps: Callable[[list[Value | None]], bool]
    ) -> list[Value | None] | None:
        """With those that follow from open sizes made static, if there are any and that helps."""
        derived = self._derived
        if not derived or not any(x in derived for x in operands):
            return None
        known = derived.examples(operands, self._on_host)
        # A setting has a fixed shape, and is less likely to need a plan for each size than data.
        pairs = list(zip(operands, known, strict=True))
        settings = [x if isinstance(x, Tensor) and sizes.vary(sizes_of(x)) else y for x, y in pairs]
        for tried in (settings, known):
            changed = [x for x, y in zip(operands, tried, strict=True) if x is not y]
            if changed and helps(tried):
                derived.pin(changed)
                return tried
        return None

    def _has_types(self, operator: Operator, attributes: Attributes, operands: Operands) -> bool:
        try:
            self._types(operator, operands, attributes)
        except Break:
            return all(x is None or _is_known(x) for x in operands)
        except (RuleViolation, RefgraphError):
            return False  # the run finds that out
        return True

    def _gains(self, op: Op, operands: Operands) -> bool:
        """Whether these static operands may keep it, or its composite, off the reference."""
        if self._last_step and all(x is None or _is_known(x) for x in operands):
            return True
        pairs = zip(op.operands, operands, strict=True)
        if any(x is not y and isinstance(x, Tensor) and sizes.vary(sizes_of(x)) for x, y in pairs):
            return False
        if op.operator.form is Form.COMPOSITE or op.operator in DECOMPOSITIONS:
            return not op.operator.is_random
        return self._context.kind_of(replace(op, operands=tuple(operands))) is not Kind.REFERENCE

    def _on_host(
        self, operator: Operator, operands: Operands, attributes: Attributes
    ) -> list[Value] | None:
        try:
            results = self._host.apply(operator, operands, attributes)
        except LimitError:
            return None
        small = all(isinstance(x, Tensor) and x.array.size <= MOST_STATIC for x in results)
        return results if small else None

    def _types(self, operator: Operator, operands: Operands, attributes: Attributes) -> list[Value]:
        if operator.infer:
            types = operator.result_types(operands, attributes)
        else:
            types = infer(operator, operands, attributes)
        for x in types:
            if isinstance(x, Tensor) and (x.shape is None or Expr in map(type, x.shape)):
                raise breaks.at(operator)
            self._context.limits.check_size(x)
        return [Tensor(x.dtype, x.shape) if isinstance(x, Tensor) else stand_in(x) for x in types]

    def _expand(self, op: Op) -> list[Value] | None:
        before, size, outermost = len(self.ops), self.size, not self._last_step
        self._last_step = self._last_step or before + MOST_STEPS
        try:
            if op.operator in DECOMPOSITIONS:
                return [term.value for term in DECOMPOSITIONS[op.operator](self._steps, op)]
            return self._steps.expand(op.operator, op.operands, op.attributes)
        except (NotKnown, _NoKernel, Break):
            del self.ops[before:]
            self.size = size
            return None
        finally:
            self._last_step = 0 if outermost else self._last_step

    def _step(self, operator: Operator, operands: Operands, attributes: Attributes) -> list[Value]:
        if operator in _TRANSPARENT:
            return [operator.meaning(*operands, **attributes)]
        before = len(self.ops)
        results = self._apply(operator, operands, attributes)
        last = self.ops[-1] if len(self.ops) > before else None
        if (isinstance(last, Op) and last.kind is Kind.REFERENCE) or before > self._last_step:
            raise _NoKernel
        return results


def placement(step: Step, operands: Sequence[Value | None]) -> Placement:
    if step.bodies:
        return "control"
    if step.operator.is_random:
        return "random"
    constant = all(is_static(x) or isinstance(x, Fixed | Chain | None) for x in operands)
    return "host" if constant else "device"


def _is_known(x: Value) -> TypeGuard[Tensor]:
    return isinstance(x, Tensor) and x.data is not None


def _is_constant(x: Value | None) -> bool:
    return x is None or isinstance(x, Fixed) or _is_known(x)


def _is_worth_keeping(op: Op) -> bool:
    operands, results = op.operands, op.results
    if sizes.vary(op.attributes.values()) or any(map(is_open, results)):
        return False

    def elements(values: Operands) -> int:
        return sum(math.prod(sizes_of(x)) for x in values if isinstance(x, Tensor))

    plain = all(isinstance(x, Tensor) and x.dtype != dtypes.STRING for x in results)
    return plain and elements(results) <= max(MOST_KEPT, elements(operands))

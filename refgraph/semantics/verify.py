"""The verifier. It runs a program on types instead of contents, checking each rule on the way."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from refgraph.errors import GraphError, RefgraphError, RefgraphWarning
from refgraph.ir import dtypes
from refgraph.ir.collection import uncollected
from refgraph.ir.dims import UNKNOWN
from refgraph.ir.graphs import Port, Program, Region
from refgraph.ir.values import (
    Buffer,
    Chain,
    Map,
    Opt,
    Seq,
    Tensor,
    Value,
    join,
    map_tensors,
    same_type,
    shapes_differ,
    type_of,
)
from refgraph.semantics import rules, shapes
from refgraph.semantics.budget import Budget
from refgraph.semantics.domains.onnx.flow.control import CALL
from refgraph.semantics.effects import Accesses, Timeline, accesses_of
from refgraph.semantics.infer import infer
from refgraph.semantics.link import Block, Step, link
from refgraph.semantics.rules import RuleViolation


@dataclass(eq=False)
class Typed:
    """What typing some nodes has found."""

    types: dict[str, Value | None]
    """By name; None for a function's parameter that the call omits."""
    inner: dict[tuple[Step, str], "Typing"] = field(default_factory=dict)
    """For each node's regions, by attribute; a branch that can never run may be missing."""
    timeline: Timeline = field(default_factory=Timeline)


@dataclass(eq=False)
class Typing(Typed):
    """A block with the types that it has for one list of arguments."""

    block: Block = field(kw_only=True)

    @property
    def outputs(self) -> list[Value]:
        values = [self.types[port.name] for port in self.block.region.outputs]
        return [value for value in values if value is not None]

    @property
    def accesses(self) -> Accesses:
        """What the block does to the buffers that it is given or captures."""
        if not self.timeline.accesses:
            return {}
        region = self.block.region
        outer = {*region.captures, *(port.name for port in region.inputs)}
        return {name: writes for name, writes in self.timeline.accesses.items() if name in outer}

    def walk(self) -> Iterator["Typing"]:
        """This typing, and those of the blocks inside it at any depth. Calls share theirs, and
        each comes once."""
        waiting, seen = [self], set()
        while waiting:
            if id(typing := waiting.pop()) not in seen:
                seen.add(id(typing))
                yield typing
                waiting += reversed(typing.inner.values())


@uncollected()
def verify(program: Program) -> Typing:
    """Raises a GraphError that names the node and the rule, unless the program is valid."""
    main = link(program)
    try:
        arguments = [_input_type(port, main) for port in program.main.inputs]
        typing = Verifier().block(main, arguments, {})
        for port, found in zip(program.main.outputs, typing.outputs, strict=True):
            _check_output(port, found)
    except RuleViolation as violation:
        raise violation.as_error(GraphError) from None
    return typing


class Verifier:
    def __init__(self) -> None:
        self._typed: dict[Hashable, Typing] = {}
        self._budget = Budget()
        self._may_not_run = False

    def block(
        self, block: Block, arguments: Sequence[Value | None], captured: Mapping[str, Value | None]
    ) -> Typing:
        typing = Typing(bind(block, arguments, captured), block=block)
        for step in block.steps:
            try:
                self.step(step, typing)
            except RuleViolation as violation:
                raise violation.as_error(GraphError).at(str(step.node)) from None
            except RefgraphError as error:
                raise error.at(str(step.node)) from None
        for port in block.region.outputs:
            found = typing.types[port.name]
            rules.CALL_FITS.require(found is not None, f"{port.name!r} is omitted but returned")
            rules.BUFFERS_STAY.require(not isinstance(found, Buffer), f"{port.name!r} is a buffer")
        return typing

    def node(
        self, step: Step, operands: Mapping[str, Value | None], timeline: Timeline | None = None
    ) -> Typed:
        """Types one node by itself, from the types of what it reads. Raises RuleViolation.

        Nodes that are typed on one `timeline` have their effects checked against each other.
        """
        typed = Typed({name: operands[name] for name in step.reads}, {}, timeline or Timeline())
        self.step(step, typed)
        return typed

    def step(self, step: Step, typing: Typed) -> None:
        """Types one node's outputs and adds them, and its effects, to `typing`."""
        node, signature, types = step.node, step.operator.signature, typing.types
        operands = [types[name] if name else None for name in node.inputs]
        bodies = {key: _TypedBody(self, step, key, typing) for key in step.bodies}
        signature.check_types(operands, (), node.opset)
        try:
            results = infer(step.operator, operands, {**step.attributes, **bodies})
        except RuleViolation:
            if bodies or not self._may_not_run:
                raise
            # If the contents are at fault, as with a bad index, only a run that gets here fails.
            results = infer(step.operator, [x and type_of(x) for x in operands], step.attributes)
        if len(results) < step.attributes.get("results", len(node.outputs)):
            rules.ARITY.fail(f"it has {len(node.outputs)} outputs for {len(results)} results")
        if not signature.implies_result_types:
            signature.check_types(operands, results[: len(node.outputs)], node.opset)
        types.update(zip(node.outputs, results, strict=False))
        if bodies or Chain in map(type, results):
            typed = (typing.inner.get((step, key)) for key in bodies)
            inner = [one.accesses for one in typed if one]
            typing.timeline.add(step, types, accesses_of(step, types, inner))

    def call(self, block: Block, arguments: Sequence[Value | None]) -> Typing:
        """Types a function. The less it is told of its arguments, the more calls share a typing."""
        exact = not self._budget.is_tight
        told = [x if x is None or (exact and _steers(x)) else type_of(x) for x in arguments]
        return self._once(block, told, {})

    def region(
        self, block: Block, arguments: Sequence[Value | None], captured: Mapping[str, Value | None]
    ) -> Typing:
        """Types a branch or the body of a loop, which a run need not enter."""
        before, self._may_not_run = self._may_not_run, True
        try:
            return self._once(block, arguments, captured)
        finally:
            self._may_not_run = before

    def _once(
        self, block: Block, arguments: Sequence[Value | None], captured: Mapping[str, Value | None]
    ) -> Typing:
        """Types a block once for each signature."""
        key = (block, self._may_not_run, *map(_signature, (*arguments, *captured.values())))
        if key not in self._typed:
            self._budget.spend(block, len(block.steps))
            self._typed[key] = self.block(block, arguments, captured)
        return self._typed[key]


@dataclass(frozen=True)
class _TypedBody:
    verifier: Verifier
    step: Step
    key: str
    outer: Typed

    @property
    def region(self) -> Region:
        return self.step.bodies[self.key].region

    def __call__(self, *arguments: Value | None) -> list[Value]:
        block = self.step.bodies[self.key]
        if self.step.operator is CALL:
            typing = self.verifier.call(block, arguments)
        else:
            captured = {name: self.outer.types[name] for name in self.region.captures}
            typing = self.verifier.region(block, arguments, captured)
        self.outer.inner[self.step, self.key] = typing
        return typing.outputs

    types = __call__

    def afford(self, gathered: Tensor) -> None:
        """Types take no memory."""


def bind(
    block: Block, arguments: Sequence[Value | None], captured: Mapping[str, Value | None]
) -> dict[str, Value | None]:
    """The names in scope when a block starts. An omitted argument takes its default, if any."""
    scope: dict[str, Value | None] = {**captured, **block.constants}
    for position, port in enumerate(block.region.inputs):
        argument = arguments[position] if position < len(arguments) else None
        scope[port.name] = block.constants.get(port.name) if argument is None else argument
    return scope


def possible_results(
    block: Block, arguments: Sequence[Value | None], captured: Mapping[str, Value | None]
) -> list[Value]:
    """The types that a verified block would give. It is not going to run, so these very shapes may
    break its constraints; then only kinds and dtypes are used."""

    def typed(forget: Callable[[Value], Value]) -> list[Value]:
        outer = {name: value and forget(value) for name, value in captured.items()}
        return Verifier().region(block, [x and forget(x) for x in arguments], outer).outputs

    try:
        return typed(lambda value: value)
    except GraphError:
        return typed(lambda value: map_tensors(type_of(value), lambda x: Tensor(x.dtype, None)))


def _steers(value: Value) -> bool:
    """Whether an argument's contents may decide a shape, and so belong to the signature."""
    if not isinstance(value, Tensor):
        return False
    whole = dtypes.is_integer(value.dtype) or value.dtype == dtypes.BOOL
    return whole and isinstance(size := value.size, int) and size <= shapes.MAX_PROPAGATED


def _signature(value: Value | None) -> Hashable:
    """A key that two values share only if all that is known of them is the same."""
    match value:
        case Tensor(dtype, shape, None, None):
            return dtype, shape
        case Tensor(dtype, shape) if _steers(value):
            return dtype, shape, tuple(np.asarray(shapes.contents(value)).flat)
        case Seq(element, None) | Opt(element, None):
            return type(value).__name__, _signature(element)
        case Map(_, Tensor(data=None)):
            return str(value)
        case Buffer(dtype, shape):
            return "Buffer", dtype, shape
    return value  # which is equal only to itself


def _input_type(port: Port, main: Block) -> Value:
    if port.type is None:
        rules.TYPED_INPUTS.fail(f"the input {port.name!r} has no type")
    rules.BUFFERS_STAY.require(not isinstance(port.type, Chain), f"{port.name!r} is a chain")
    default = main.constants.get(port.name)
    if default is not None:
        fits = isinstance(port.type, Tensor | Buffer) and port.type.dtype == default.dtype
        if not fits or shapes_differ(getattr(port.type, "shape", None), default.shape):
            rules.TYPED_INPUTS.fail(f"{port.name!r} is {port.type} but its default is {default}")
    return fed_type(port.type)


def fed_type(declared: Value) -> Value:
    """The items of a sequence may differ in shape, so a symbol there stands for no one size."""
    match declared:
        case Opt(element):
            return Opt(cast(Tensor | Seq, fed_type(element)))
        case Seq(Tensor(dtype, shape)) if shape:
            sizes = (size if isinstance(size, int) else UNKNOWN for size in shape)
            return Seq(Tensor(dtype, tuple(sizes)))
    return type_of(declared)


def _check_output(port: Port, found: Value) -> None:
    rules.BUFFERS_STAY.require(not isinstance(found, Chain), f"{port.name!r} is a chain")
    declared = port.type
    if declared is None or same_type(declared, found):
        return
    mismatch = f"the output {port.name!r} is declared {declared} but is {found}"
    # ONNX lets a value stand where an optional one is declared, and a Loop give the reverse.
    declared, found = (x.element if isinstance(x, Opt) else x for x in (declared, found))
    rules.DECLARED_TYPES.require(join(declared, found) is not None, mismatch)
    tensors = [value for value in (declared, found) if isinstance(value, Tensor)]
    if tensors and shapes_differ(tensors[0].shape, tensors[1].shape):
        warnings.warn(mismatch, RefgraphWarning, stacklevel=2)

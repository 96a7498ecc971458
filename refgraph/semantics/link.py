"""The first half of verifying: resolve every name in a program, without looking at types.

The result is a tree of blocks in which each node has its operator and all its attributes. A call
becomes a node whose one attribute is the function's body, so that nothing later treats it apart.
"""

from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from refgraph.errors import GraphError, RefgraphError
from refgraph.ir.extent import check_depth
from refgraph.ir.graphs import AttributeRef, Function, FunctionId, Node, Program, Region
from refgraph.ir.values import Tensor
from refgraph.semantics import rules, table
from refgraph.semantics.budget import Budget
from refgraph.semantics.domains.onnx.flow.control import CALL
from refgraph.semantics.operator import Attributes, Operator
from refgraph.semantics.rules import RuleViolation
from refgraph.semantics.signature import as_stored
from refgraph.semantics.unknown import OPAQUE, UnknownOperators, is_foreign


@dataclass(frozen=True, eq=False)
class Step:
    node: Node
    operator: Operator
    attributes: Attributes
    """The meaning's keyword arguments, apart from the regions."""
    bodies: Mapping[str, "Block"]
    reads: tuple[str, ...]

    @property
    def opaque(self) -> tuple[Node, ...]:
        inner = (node for body in self.bodies.values() for node in body.opaque)
        return (self.node,) if self.operator is OPAQUE else tuple(inner)


@dataclass(frozen=True, eq=False)
class Block:
    region: Region
    """Inside a function, a copy with the call's attributes in place of references to them."""
    steps: tuple[Step, ...]
    hides: bool = False
    """Whether it defines a name that is visible from outside."""

    @cached_property
    def constants(self) -> dict[str, Tensor]:
        return {name: Tensor.of(_read_only(data)) for name, data in self.region.constants.items()}

    @cached_property
    def readers(self) -> dict[str, int]:
        """How often each name is read, so that a run can drop a value after its last use."""
        read = [name for step in self.steps for name in step.reads]
        return dict(Counter(read + [port.name for port in self.region.outputs]))

    @cached_property
    def depths(self) -> tuple[int, int]:
        """How deep regions, and calls, nest inside it."""
        regions = calls = 0
        for step in self.steps:
            for body in step.bodies.values():
                regions = max(regions, body.depths[0] + (step.operator is not CALL))
                calls = max(calls, body.depths[1] + (step.operator is CALL))
        return regions, calls

    @cached_property
    def hides_anywhere(self) -> bool:
        inner = (body.hides_anywhere for step in self.steps for body in step.bodies.values())
        return self.hides or any(inner)

    @cached_property
    def opaque(self) -> tuple[Node, ...]:
        """The nodes of unknown operators at any depth, those of a function once."""
        holders = (step for step in self.steps if step.bodies or step.operator is OPAQUE)
        return tuple(dict.fromkeys(node for step in holders for node in step.opaque))

    @cached_property
    def calls(self) -> int:
        """How many calls each run of it makes, apart from those in branches and loops."""
        return sum(1 + step.bodies["body"].calls for step in self.steps if step.operator is CALL)

    @cached_property
    def size(self) -> int:
        """How many nodes it has at any depth, counting a function's once for each call."""
        inner = (body.size for step in self.steps for body in step.bodies.values())
        return len(self.steps) + sum(inner)


def link(program: Program, *, opaque: bool = False) -> Block:
    """An unknown operator outside the standard's domains is an error too, unless `opaque`."""
    try:
        main = Linker(program.functions, program.operators, True).block(program.main, (), {})
    except RuleViolation as violation:
        raise violation.as_error(GraphError) from None
    if main.opaque and not opaque:
        raise UnknownOperators(main.opaque)
    return main


def refuse_unknown(*programs: Program | None) -> None:
    """Lists the unknown operators of them all in one error."""
    if nodes := [node for one in programs if one for node in link(one, opaque=True).opaque]:
        raise UnknownOperators(nodes)


class Linker:
    def __init__(
        self,
        functions: Mapping[FunctionId, Function],
        operators: Mapping[tuple[str, str], Operator] | None = None,
        opaque: bool = False,
    ) -> None:
        self._opaque = opaque
        self._functions, self._operators = functions, {} if operators is None else operators
        self._linked: dict[Any, Block] = {}
        self._calling: list[FunctionId] = []
        self._depth = 0
        self._budget = Budget()

    def block(self, region: Region, outer: tuple[Set[str], ...], given: Attributes) -> Block:
        """`outer` holds the names in scope; `given`, the attributes of the enclosing call."""
        defined: set[str] = set()
        scopes = (*outer, defined)

        def define(name: str) -> None:
            if name in defined:
                rules.DEFINED_ONCE.fail(f"{name!r} is defined twice")
            defined.add(name)

        def read(name: str) -> None:
            if name in defined:
                return
            if name in region.names:
                rules.DEFINED_BEFORE_USE.fail(f"{name!r} is read too early, or lies on a cycle")
            if not any(name in scope for scope in outer):
                rules.DEFINED_BEFORE_USE.fail(f"{name!r} is not defined")

        for port in region.inputs:
            rules.DEFINED_ONCE.require(port.name, "an input has no name")
            define(port.name)
        defined.update(region.constants)
        steps = []
        for node in region.nodes:
            try:
                steps.append(self._step(node, scopes, given))
                for name in steps[-1].reads:
                    read(name)
                for name in filter(None, node.outputs):
                    define(name)
            except RuleViolation as violation:
                raise violation.as_error(GraphError).at(str(node)) from None
            except RefgraphError as error:
                raise error.at(str(node)) from None
        for port in region.outputs:
            rules.DEFINED_BEFORE_USE.require(port.name, "an output has no name")
            read(port.name)
        if self._calling:
            region = replace(region, nodes=tuple(step.node for step in steps))
        return Block(region, tuple(steps), any(not scope.isdisjoint(defined) for scope in outer))

    def node(self, node: Node) -> Step:
        """Links one node by itself, as if all that it reads were defined. Raises RuleViolation."""
        return self._step(node, (set(node.reads),), {})

    def _step(self, node: Node, scopes: tuple[Set[str], ...], given: Attributes) -> Step:
        attributes = self._resolve(node.attributes, given) if node.attributes else {}
        if self._functions and node.callee in self._functions:
            attributes |= self._passed_regions(node, given)
            node = replace(node, attributes=attributes) if self._calling else node
            return Step(node, CALL, {}, {"body": self._call(node, attributes)}, node.reads)
        custom = self._operators.get((node.domain, node.op))
        if self._opaque and not custom and node.domain and is_foreign(node):
            return Step(node, OPAQUE, {}, {}, node.reads)
        operator = custom or table.resolve(node.domain, node.op, node.opset)
        operator.signature.check_arity(len(node.inputs), len(node.outputs), node.opset)
        results = len(node.outputs)
        if "" in node.outputs and not operator.signature.output(results).variadic:
            # An optional output that is left unnamed at the end is as good as not listed.
            results = max((i + 1 for i, name in enumerate(node.outputs) if name), default=results)
        bound = operator.signature.bind(attributes, node.opset, results)
        if not operator.has_regions:
            node = replace(node, attributes=attributes) if self._calling else node
            return Step(node, operator, bound, {}, node.reads)
        regions = {key: bound.pop(key) for key, x in attributes.items() if isinstance(x, Region)}
        bodies = {key: self._inner(region, scopes, given) for key, region in regions.items()}
        if self._calling:
            linked = {key: body.region for key, body in bodies.items()}
            node = replace(node, attributes=attributes | linked)
        return Step(node, operator, bound, bodies, node.reads)

    def _resolve(self, attributes: Attributes, given: Attributes) -> dict[str, Any]:
        """Replaces references by what the call gave, or leaves them out if it gave nothing."""
        resolved = {}
        for key, value in attributes.items():
            if isinstance(value, AttributeRef):
                if not self._calling:
                    rules.ATTRIBUTES.fail(f"{key!r} refers to @{value.name} outside any function")
                value = given.get(value.name)
            if value is not None:
                resolved[key] = as_stored(value)
        return resolved

    def _passed_regions(self, call: Node, given: Attributes) -> dict[str, Region]:
        """A region that a call gives as an attribute means what it does where it is written."""
        for key, region in call.regions.items():
            if region.captures:
                rules.CLOSED_REGIONS.fail(f"{key!r} reads {region.captures[0]!r} from outside")
        return {key: self._inner(region, (), given).region for key, region in call.regions.items()}

    def _call(self, node: Node, attributes: Attributes) -> Block:
        function = self._functions[node.callee]
        body = function.body
        if len(node.inputs) > len(body.inputs) or len(node.outputs) > len(body.outputs):
            rules.CALL_FITS.fail(
                f"{node.op} has {len(body.inputs)} input(s) and {len(body.outputs)} output(s); the"
                f" call has {len(node.inputs)} and {len(node.outputs)}"
            )
        for name in attributes:
            rules.CALL_FITS.require(name in function.attributes, f"{node.op} has no {name!r}")
        rules.NO_RECURSION.require(node.callee not in self._calling, f"{node.op} is recursive")
        key = (node.callee, *((name, _identity(value)) for name, value in attributes.items()))
        if key not in self._linked:
            self._budget.spend(function, len(body.nodes))
            self._calling.append(node.callee)
            try:
                check_depth(self._depth, len(self._calling))
                self._linked[key] = self.block(body, (), {**function.attributes, **attributes})
            finally:
                self._calling.pop()
        regions, calls = self._linked[key].depths
        check_depth(self._depth + regions, len(self._calling) + 1 + calls)
        return self._linked[key]

    def _inner(self, region: Region, scopes: tuple[Set[str], ...], given: Attributes) -> Block:
        check_depth(self._depth + 1, len(self._calling))
        self._depth += 1
        try:
            return self.block(region, scopes, given)
        finally:
            self._depth -= 1


def _identity(value: Any) -> Any:
    """A key that only equal attributes share; `repr` keeps 0.0 apart from -0.0."""
    if isinstance(value, tuple):
        return tuple(map(_identity, value))
    if isinstance(value, int | float | str):
        return repr(value)
    return value if isinstance(value, Region) else id(value)


def _read_only(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    view = array.view()
    view.flags.writeable = False
    return view

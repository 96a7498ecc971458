"""Cutting opaque nodes out of a case: their results become inputs, fed with a system's values.

What is left is an ordinary case. A call, a branch or a loop that holds an opaque node is cut out
whole, and its body is a case of its own.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from refgraph.check import extract
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Outcome, System
from refgraph.errors import GraphError, RunError
from refgraph.interpreter.evaluate import Interpreter, Scope
from refgraph.interpreter.feeds import release
from refgraph.interpreter.policies import Canonical
from refgraph.ir import analysis
from refgraph.ir.edit import prune_functions
from refgraph.ir.graphs import Node, Port, Program, Region
from refgraph.ir.values import Seq, Tensor, Value, map_tensors
from refgraph.oracle.results import as_value
from refgraph.semantics import shapes
from refgraph.semantics.link import Block, Step, link
from refgraph.semantics.operator import Operands
from refgraph.semantics.unknown import is_foreign
from refgraph.semantics.verify import bind


@dataclass(frozen=True)
class Opaque:
    """A program with opaque nodes. A case of it can be run by a system, but not verified."""

    program: Program
    block: Block

    @staticmethod
    def of(program: Program) -> "Opaque | None":
        """None if it has no opaque node."""
        others = (x for x in program.walk() if x.callee not in program.functions)
        block = link(program, opaque=True) if any(map(is_foreign, others)) else None
        return Opaque(program, block) if block and block.opaque else None

    @cached_property
    def steps(self) -> list[Step]:
        """The top-level nodes that are opaque, or hold one that is."""
        return [step for step in self.block.steps if step.opaque]

    @cached_property
    def results(self) -> list[str]:
        """Those of their results that are used."""
        used = analysis.use_counts(self.program.main)
        return [name for step in self.steps for name in step.node.outputs if name in used]

    @cached_property
    def start(self) -> Program:
        """What comes before any opaque node, with all the inputs."""
        cut = self._without_opaque({})
        main = replace(cut.main, outputs=tuple(map(Port, self._boundary(cut.main.nodes))))
        return replace(cut, main=main)

    def showing(self, names: Iterable[str]) -> Program:
        """With these values as further outputs. A hint gives the type of one, if there is any."""
        main = self.program.main
        hints = {port.name: _loose(port.type) for port in main.hints if port.type}
        known = {port.name for port in (*main.inputs, *main.outputs)} | main.constants.keys()
        more = (Port(name, hints.get(name)) for name in dict.fromkeys(names) if name not in known)
        return replace(self.program, main=replace(main, outputs=(*main.outputs, *more)))

    @cached_property
    def exposed(self) -> Program:
        """It shows what goes into each opaque node, and what comes out."""
        return self.showing([*self.results, *(name for x in self.steps for name in x.reads)])

    @cached_property
    def sliced(self) -> Program:
        """It stops at the last opaque node."""
        main = self.exposed.main
        nodes = tuple(analysis.backward_slice(main.nodes, self.results))
        outputs = tuple(port for port in main.outputs if port.name in analysis.producers(nodes))
        return prune_functions(
            replace(self.program, main=replace(main, nodes=nodes, outputs=outputs))
        )

    def cut(self, feeds: Mapping[str, Any], shown: Mapping[str, Any]) -> Case:
        """Without the opaque nodes, and without those that need a value which is not `shown`. Its
        outputs are the model's own and the opaque nodes' operands, as far as it makes them."""
        cut = self._without_opaque(shown)
        taken = {port.name: shown[port.name] for port in cut.main.inputs[len(self._inputs) :]}
        case = Case(cut, {**feeds, **taken})
        try:
            return extract.with_outputs(case, self._boundary(cut.main.nodes))
        except GraphError as error:
            types = ", ".join(f"{name!r} is {as_value(x)}" for name, x in list(taken.items())[:8])
            raise (error.at(f"where {types}") if taken else error) from None

    def cut_on(self, feeds: Mapping[str, Any], system: System) -> Case:
        """The same, with the values of a new run."""
        own = {x.name: feeds[x.name] for x in self._inputs if x.name in feeds}
        return self.cut(own, by_name(self.exposed, system.run(Case(self.exposed, own))))

    def body(self, step: Step, operands: Mapping[str, Value], settings: Settings) -> Case | None:
        """The body that the node enters first, on the values that it gets then."""
        entered: list[tuple[Block, Scope]] = []

        class Recorder(Interpreter):
            def enter(self, block: Block, arguments: Operands, outer: Scope) -> list[Value]:
                captured = {name: outer[name] for name in block.region.captures}
                entered.append((block, bind(block, arguments, captured)))
                raise RunError("that is far enough")

        with np.errstate(all="ignore"), suppress(RunError):
            Recorder(Canonical(), settings.limits).execute(step, operands)
        if not entered:
            return None
        ((block, scope),) = entered
        region = block.region
        given = {name: scope[name] for name in analysis.live_in(region.nodes)}
        omitted = {name for name, value in given.items() if value is None}
        fixed = {x for name, x in operands.items() if name in self._constants}
        fixed |= set(block.constants.values())
        constants = {k: x.array for k, x in given.items() if isinstance(x, Tensor) and x in fixed}
        fed = {name: x for name, x in given.items() if x is not None and name not in constants}
        nodes = tuple(extract.omitting(node, omitted) for node in region.nodes)
        made = analysis.producers(nodes)
        inputs = tuple(Port(name, extract.declared_type(value)) for name, value in fed.items())
        outputs = tuple({port.name: port for port in region.outputs if port.name in made}.values())
        main = Region(region.name, inputs, nodes, outputs, constants, region.hints)
        if not outputs or main.captures:
            return None
        program = prune_functions(replace(self.program, main=main))
        return Case(program, {name: release(value) for name, value in fed.items()})

    @cached_property
    def _inputs(self) -> tuple[Port, ...]:
        return self.program.main.inputs

    @cached_property
    def _constants(self) -> set[str]:
        main = self.program.main
        held = (name for node in main.nodes if node.op == "Constant" for name in node.outputs)
        return {*main.constants, *held}

    def _without_opaque(self, shown: Mapping[str, Any]) -> Program:
        main = self.program.main
        known = {port.name for port in main.inputs} | main.constants.keys()
        nodes, taken = [], {}
        for step in self.block.steps:
            if not step.opaque and known.issuperset(step.reads):
                nodes.append(step.node)
                known.update(step.node.outputs)
                continue
            for name in step.node.outputs:
                value = as_value(shown.get(name))
                if isinstance(value, Tensor | Seq):
                    taken[name] = Port(name, _loose(extract.declared_type(value)))
                    known.add(name)
        read = set(analysis.live_in(nodes))
        inputs = (*main.inputs, *(port for name, port in taken.items() if name in read))
        defaults = {port.name for port in main.inputs}
        constants = {k: x for k, x in main.constants.items() if k in read or k in defaults}
        region = Region(main.name, inputs, tuple(nodes), (), constants)
        return prune_functions(replace(self.program, main=region))

    def _boundary(self, nodes: Iterable[Node]) -> list[str]:
        main, made = self.program.main, analysis.producers(nodes)
        read = [name for step in self.steps for name in step.reads if name not in self._constants]
        wanted = dict.fromkeys((*(port.name for port in main.outputs), *read))
        return [name for name in wanted if name in made]


def by_name(program: Program, outcome: Outcome) -> dict[str, Any]:
    """Nothing, unless there is a result for each output."""
    names, results = [port.name for port in program.main.outputs], outcome.results or ()
    return dict(zip(names, results, strict=True)) if len(results) == len(names) else {}


def _loose(declared: Value) -> Value:
    """Only the rank: on another input an opaque node may give any size."""
    return map_tensors(
        declared, lambda x: Tensor(x.dtype, x.shape and shapes.unknown(len(x.shape)))
    )

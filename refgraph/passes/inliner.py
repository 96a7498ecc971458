"""Replacing each call by its function's body."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from refgraph.errors import GraphError, LimitError
from refgraph.ir.analysis import unfolded_size
from refgraph.ir.edit import map_nodes, with_names
from refgraph.ir.extent import EXTENT
from refgraph.ir.graphs import (
    ONNX_DOMAIN,
    OWN_DOMAIN,
    OWN_VERSION,
    AttributeRef,
    Node,
    Program,
    Region,
)
from refgraph.ir.names import Names
from refgraph.ir.values import Chain
from refgraph.semantics import table
from refgraph.semantics.domains.onnx.flow.control import CALL
from refgraph.semantics.link import Block, Step
from refgraph.semantics.operator import Attributes
from refgraph.semantics.verify import Typing, verify

MAX_ADDED_NODES = 1_000_000
"""Calls that nest can double the size of a program at each level."""


def inline_calls(program: Program) -> Program:
    """The same program with no functions, and no name that hides another.

    An inlined node is named `call/node`.
    """
    typing = verify(program)
    _check_growth(program, typing.block.size)
    opset = table.standard_opset(program) or table.STANDARD.newest
    main = _Inliner(program, opset).region(typing, _Frame({}))
    used = {node.domain: node.opset for node in main.walk()}
    local = {function.domain for function in program.functions} - {ONNX_DOMAIN, *used}
    opsets = {key: version for key, version in program.opsets.items() if key not in local}
    if ONNX_DOMAIN in used:
        opsets[ONNX_DOMAIN] = opset
    return replace(program, main=main, functions={}, opsets=used | opsets)


def inline_unverified(program: Program) -> Program:
    """Inlines a program that may have unknown operators, or inputs of no type. Without types it
    cannot tell a chain, so it does not order effects."""
    _check_growth(program, unfolded_size(program))
    untyped = Typing({}, block=_link_calls(program.main, program, 0))
    main = _Inliner(program, program.opsets.get(ONNX_DOMAIN, 0)).region(untyped, _Frame({}))
    return replace(program, main=main, functions={})


def _check_growth(program: Program, size: int) -> None:
    if (added := size - sum(1 for _ in program.walk())) > MAX_ADDED_NODES:
        raise LimitError(f"inlining would add {added:,} nodes; the limit is {MAX_ADDED_NODES:,}")


def _link_calls(region: Region, program: Program, depth: int) -> Block:
    """Links without looking up any operator: CALL, which has no effect, stands for each."""
    if depth > (most := EXTENT.get().call_depth):
        raise GraphError(f"calls nest more than {most} deep, or are recursive", "F2")
    steps = []
    for node in region.nodes:
        regions = node.regions
        if function := program.functions.get(node.callee):
            given = {**function.attributes, **node.attributes}
            regions = {"body": map_nodes(function.body, partial(_resolved, given))}
        bodies = {key: _link_calls(body, program, depth + 1) for key, body in regions.items()}
        steps.append(Step(node, CALL, {}, bodies, node.reads))
    return Block(region, tuple(steps))


def _resolved(given: Attributes, node: Node) -> Node:
    found = {
        key: given.get(value.name) if isinstance(value, AttributeRef) else value
        for key, value in node.attributes.items()
    }
    return replace(node, attributes={key: x for key, x in found.items() if x is not None})


@dataclass(frozen=True)
class _Frame:
    """Where a region is being copied to."""

    renamed: Mapping[str, str]
    prefix: str = ""
    """Empty outside any call, where names are kept."""
    entry: str = ""
    """The chain for which everything inside the enclosing calls has to wait, if any."""

    def rename(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(self.renamed.get(name, name) for name in names)


class _Inliner:
    def __init__(self, program: Program, opset: int) -> None:
        self.program, self.opset, self.names = program, opset, Names.beside(program.main)
        self.node_names = Names(node.name for node in program.main.walk())

    def region(self, typing: Typing, outer: _Frame) -> Region:
        region = typing.block.region
        local = sorted(region.names) if outer.prefix or typing.block.hides else []
        renamed = dict(zip(region.captures, outer.rename(region.captures), strict=True))
        renamed |= {name: self.names.fresh(outer.prefix + name) for name in local}
        frame = replace(outer, renamed=renamed)
        nodes = tuple(x for step in typing.block.steps for x in self.step(step, typing, frame))
        return with_names(replace(region, hints=()) if local else region, nodes, renamed)

    def step(self, step: Step, typing: Typing, frame: _Frame) -> Iterator[Node]:
        node = step.node
        copy = replace(
            node,
            inputs=frame.rename(node.inputs),
            outputs=frame.rename(node.outputs),
            name=node.name and frame.prefix + node.name,
        )
        # A branch that can never run may have no types, and then needs no order either.
        bodies = {
            k: typing.inner.get((step, k)) or Typing({}, block=b) for k, b in step.bodies.items()
        }
        if node.callee in self.program.functions:
            prefix = f"{copy.name or frame.prefix + node.op}/"
            yield from self.call(copy, bodies["body"], prefix, frame.entry)
        elif frame.entry and node.callee == (OWN_DOMAIN, "ChainStart", ""):
            yield _merge([frame.entry], copy.outputs[0])
        else:
            regions = {key: self.region(body, frame) for key, body in bodies.items()}
            # Runtimes want the names of a graph's nodes to be distinct.
            name = self.node_names.fresh(copy.name) if frame.prefix and copy.name else copy.name
            yield replace(copy, name=name, attributes={**copy.attributes, **regions})

    def call(self, call: Node, typing: Typing, prefix: str, entry: str) -> Iterator[Node]:
        body = typing.block.region
        parameters = [port.name for port in body.inputs]
        renamed = dict.fromkeys(parameters, "") | dict(zip(parameters, call.inputs, strict=False))
        chains = {name for name, value in typing.types.items() if name and value == Chain()}

        # A call is one step: it starts after all of its chains, and they resume after all of it.
        if given_chains := [name for name in parameters if name in chains]:
            entry = self.names.fresh(prefix + "entry")
            yield _merge([renamed[name] for name in given_chains], entry)
            renamed |= dict.fromkeys(given_chains, entry)
        results = [
            (p.name, name) for p, name in zip(body.outputs, call.outputs, strict=False) if name
        ]
        for own, name in results:
            if own not in chains:
                renamed.setdefault(own, name)
        renamed |= {n: self.names.fresh(prefix + n) for n in sorted(body.names - renamed.keys())}

        frame = _Frame(renamed, prefix, entry)
        ends = {renamed[name] for name in chains}
        for name, data in body.constants.items():
            yield Node("Constant", (), (renamed[name],), {"value": data}, opset=self.opset)
        for step in typing.block.steps:
            for copy in self.step(step, typing, frame):
                if step.operator.has_effect and not copy.outputs[0]:
                    ends.add(end := self.names.fresh(prefix + "chain"))
                    copy = replace(copy, outputs=(end, *copy.outputs[1:]))
                yield copy
        for own, name in results:
            if own in chains:
                yield _merge(sorted(ends), name)
            elif renamed[own] != name:
                yield Node("Identity", (renamed[own],), (name,), opset=self.opset)


def _merge(chains: list[str], result: str) -> Node:
    return Node("ChainMerge", tuple(chains), (result,), {}, OWN_DOMAIN, OWN_VERSION)

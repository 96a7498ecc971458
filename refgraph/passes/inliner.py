"""Replacing each call by its function's body."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from refgraph.errors import LimitError
from refgraph.ir.graphs import ONNX_DOMAIN, OWN_DOMAIN, OWN_VERSION, Node, Program, Region
from refgraph.ir.names import Names
from refgraph.ir.values import Chain
from refgraph.semantics import table
from refgraph.semantics.link import Step
from refgraph.semantics.verify import Typing, verify

MAX_ADDED_NODES = 1_000_000
"""Calls that nest can double the size of a program at each level."""


def inline_calls(program: Program) -> Program:
    """The same program with no functions, and no name that hides another.

    An inlined node is named `call/node`.
    """
    typing = verify(program)
    added = typing.block.size - sum(1 for _ in program.walk())
    if added > MAX_ADDED_NODES:
        raise LimitError(f"inlining would add {added:,} nodes; the limit is {MAX_ADDED_NODES:,}")
    opset = table.standard_opset(program) or table.NEWEST_OPSET[ONNX_DOMAIN]
    main = _Inliner(program, Names.beside(program.main), opset).region(typing, _Frame({}))
    used = {node.domain: node.opset for node in main.walk()}
    local = {function.domain for function in program.functions} - {ONNX_DOMAIN, *used}
    opsets = {key: version for key, version in program.opsets.items() if key not in local}
    if ONNX_DOMAIN in used:
        opsets[ONNX_DOMAIN] = opset
    return replace(program, main=main, functions={}, opsets=used | opsets)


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


@dataclass(frozen=True)
class _Inliner:
    program: Program
    names: Names
    opset: int

    def region(self, typing: Typing, outer: _Frame) -> Region:
        region = typing.block.region
        local = sorted(region.names) if outer.prefix or typing.block.hides else []
        renamed = dict(zip(region.captures, outer.rename(region.captures), strict=True))
        renamed |= {name: self.names.fresh(outer.prefix + name) for name in local}
        frame = replace(outer, renamed=renamed)
        return replace(
            region,
            inputs=tuple(replace(p, name=renamed.get(p.name, p.name)) for p in region.inputs),
            nodes=tuple(n for step in typing.block.steps for n in self.step(step, typing, frame)),
            outputs=tuple(replace(p, name=renamed.get(p.name, p.name)) for p in region.outputs),
            constants={renamed.get(name, name): data for name, data in region.constants.items()},
            hints=() if local else region.hints,
            extras=region.extras.renamed(renamed),
        )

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
            yield replace(copy, attributes={**copy.attributes, **regions})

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

"""Replacing each call by its function's body."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from refgraph.ir.graphs import ONNX_DOMAIN, OWN_DOMAIN, OWN_VERSION, Node, Program, Region
from refgraph.ir.names import Names
from refgraph.ir.values import Chain
from refgraph.semantics import table
from refgraph.semantics.link import Step
from refgraph.semantics.verify import Typing, verify


def inline_calls(program: Program) -> Program:
    """The same program with no functions. An inlined node is named `call/node`."""
    inliner = _Inliner(program, Names.beside(program.main))
    main = inliner.region(verify(program), _Frame({}, ""))
    used = {node.domain: node.opset for node in main.walk()}
    local = {function.domain for function in program.functions} - {ONNX_DOMAIN, *used}
    opsets = {key: opset for key, opset in program.opsets.items() if key not in local}
    return replace(program, main=main, functions={}, opsets=used | opsets)


@dataclass(frozen=True)
class _Frame:
    """Where a region is being copied to."""

    renamed: Mapping[str, str]
    prefix: str
    """Empty outside any call, where names are kept."""

    def rename(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(self.renamed.get(name, name) for name in names)


@dataclass(frozen=True)
class _Inliner:
    program: Program
    names: Names

    def region(self, typing: Typing, outer: _Frame) -> Region:
        region = typing.block.region
        local = sorted(region.names) if outer.prefix else []
        renamed = {**outer.renamed, **{n: self.names.fresh(outer.prefix + n) for n in local}}
        frame = replace(outer, renamed=renamed)
        return replace(
            region,
            inputs=tuple(replace(p, name=renamed.get(p.name, p.name)) for p in region.inputs),
            nodes=tuple(n for step in typing.block.steps for n in self.step(step, typing, frame)),
            outputs=tuple(replace(p, name=renamed.get(p.name, p.name)) for p in region.outputs),
            constants={renamed.get(name, name): data for name, data in region.constants.items()},
            hints=() if outer.prefix else region.hints,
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
        bodies = {k: typing.inner.get((step, k)) or Typing(b, {}) for k, b in step.bodies.items()}
        if node.callee in self.program.functions:
            yield from self.call(copy, bodies["body"], f"{copy.name or frame.prefix + node.op}/")
        else:
            regions = {key: self.region(body, frame) for key, body in bodies.items()}
            yield replace(copy, attributes={**copy.attributes, **regions})

    def call(self, call: Node, typing: Typing, prefix: str) -> Iterator[Node]:
        body = typing.block.region
        parameters = [port.name for port in body.inputs]
        renamed = dict.fromkeys(parameters, "") | dict(zip(parameters, call.inputs, strict=False))
        chains = [name for name, value in typing.types.items() if name and value == Chain()]
        given_chains = [name for name in parameters if name in chains]

        # A call is one step: it starts after all of its chains, and they resume after all of it.
        entry = [self.names.fresh(prefix + "entry")] if given_chains else []
        if entry:
            yield _merge([renamed[name] for name in given_chains], entry[0])
            renamed |= dict.fromkeys(given_chains, entry[0])
        results = [
            (p.name, name) for p, name in zip(body.outputs, call.outputs, strict=False) if name
        ]
        for own, name in results:
            if own not in chains:
                renamed.setdefault(own, name)
        renamed |= {n: self.names.fresh(prefix + n) for n in sorted(body.names - renamed.keys())}

        frame = _Frame(renamed, prefix)
        opset = self.program.opsets.get(ONNX_DOMAIN, table.NEWEST_OPSET[ONNX_DOMAIN])
        for name, data in body.constants.items():
            yield Node("Constant", (), (renamed[name],), {"value": data}, opset=opset)
        for step in typing.block.steps:
            for copy in self.step(step, typing, frame):
                starts = entry and copy.callee == (OWN_DOMAIN, "ChainStart", "")
                yield _merge(entry, copy.outputs[0]) if starts else copy
        everything = list(dict.fromkeys(renamed[name] for name in chains))
        for own, name in results:
            if own in chains:
                yield _merge(everything, name)
            elif renamed[own] != name:
                yield Node("Identity", (renamed[own],), (name,), opset=opset)


def _merge(chains: list[str], result: str) -> Node:
    return Node("ChainMerge", tuple(chains), (result,), {}, OWN_DOMAIN, OWN_VERSION)

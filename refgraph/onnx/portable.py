"""The portable export: the same computation in standard operators only, for any ONNX backend.

The listed order of nodes respects every chain, so effects can be replayed in it. A buffer becomes
the name of the tensor that it holds at each point, and chains disappear.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from refgraph.errors import GraphError
from refgraph.ir.graphs import (
    ONNX_DOMAIN,
    OWN_DOMAIN,
    Function,
    FunctionId,
    Node,
    Port,
    Program,
    Region,
)
from refgraph.ir.names import Names
from refgraph.ir.values import Buffer, Tensor, type_of
from refgraph.onnx.files import Source, as_program
from refgraph.onnx.writer import to_proto
from refgraph.passes import inline_calls
from refgraph.semantics import table
from refgraph.semantics.link import Block
from refgraph.semantics.verify import verify

OLDEST_OPSET = 14
"""The operators that stand in for a sliced store need this one."""


def to_portable(source: Source) -> onnx.ModelProto:
    """A model that any ONNX backend can run. See `docs/files.md`."""
    return to_proto(lower(as_program(source)))


def is_portable(program: Program) -> bool:
    buffers = any(isinstance(port.type, Buffer) for port in program.main.inputs)
    return not buffers and not _foreign(program)


def _foreign(program: Program) -> list[Node]:
    """The nodes whose operators only refgraph has: its own, and those that the program defines."""
    nodes = (node for node in program.walk() if node.callee not in program.functions)
    return [x for x in nodes if x.domain == OWN_DOMAIN or x.callee[:2] in program.operators]


def lower(program: Program) -> Program:
    """A buffer becomes an input and, if it is written, an extra output after the graph's own.

    Prints are dropped, and so are the checks of `Rebind`.
    """
    typing = verify(program)
    if custom := [node for node in _foreign(program) if node.domain != OWN_DOMAIN]:
        raise GraphError(f"{custom[0]} is a custom operator, which has no standard form")
    if _needs_inlining(program, typing.block):
        return lower(inline_calls(program))
    main = program.main
    opset = table.standard_opset(program) or OLDEST_OPSET
    export = _Export(program, opset)
    scope = _Scope(export, Names.beside(main))
    tensors = {p.name: _as_tensor(p.type) for p in main.inputs if isinstance(p.type, Buffer)}
    scope.holding.update((name, name) for name in tensors)
    scope.add_all(main.nodes)
    found = zip(main.outputs, typing.outputs, strict=True)
    outputs = [replace(port, type=port.type or type_of(value)) for port, value in found]
    outputs += [
        Port(scope.emit("Identity", scope.holding[name], hint=f"{name}_final"), tensor)
        for name, tensor in tensors.items()
        if typing.accesses.get(name)
    ]
    inputs = [replace(port, type=tensors.get(port.name, port.type)) for port in main.inputs]
    opsets = {domain: version for domain, version in program.opsets.items() if domain != OWN_DOMAIN}
    return replace(
        program,
        main=scope.region(main, inputs, outputs),
        functions={lowered.function.id: lowered.function for lowered in export.functions.values()},
        opsets=opsets | {ONNX_DOMAIN: opset},
    )


def _needs_inlining(program: Program, main: Block) -> bool:
    """Whether a region is passed to a function, or a name hides another. The export goes by names
    and regions as they are written, and inlining removes both."""
    passed = [value for one in program.functions.values() for value in one.attributes.values()]
    calls = (node for node in program.walk() if node.callee in program.functions)
    passed += [region for call in calls for region in call.regions.values()]
    return main.hides_anywhere or any(isinstance(value, Region) for value in passed)


def _as_tensor(buffer: Buffer) -> Tensor:
    return Tensor(buffer.dtype, buffer.shape)


@dataclass(frozen=True)
class _Lowered:
    function: Function
    gives_chain: list[bool]
    """For each of the original outputs."""
    written: list[int]
    """The positions of the buffer parameters whose final contents it gives too."""


@dataclass
class _Export:
    program: Program
    opset: int
    functions: dict[tuple[FunctionId, tuple[str, ...]], _Lowered] = field(default_factory=dict)
    uses: Counter[FunctionId] = field(default_factory=Counter)

    def function(self, key: FunctionId, kinds: tuple[str, ...]) -> _Lowered:
        """The function for arguments of these kinds, which for nearly all is the only use."""
        if (key, kinds) not in self.functions:
            function = self.program.functions[key]
            body = function.body
            scope = _Scope(self, Names.beside(body))
            kind_of = dict(zip((port.name for port in body.inputs), kinds, strict=False))
            scope.chains.update(name for name, kind in kind_of.items() if kind == "chain")
            scope.holding.update((name, name) for name, kind in kind_of.items() if kind == "buffer")
            scope.add_all(body.nodes)
            written = [name for name in kind_of if scope.holding.get(name, name) != name]
            outputs = [*scope.values(body.outputs), *scope.final(written)]
            uses = self.uses[key]
            self.uses[key] += 1
            identity = key._replace(name=f"{key.name}__{uses}") if uses else key
            lowered = scope.region(body, scope.values(body.inputs), outputs)
            self.functions[key, kinds] = _Lowered(
                replace(function, id=identity, body=lowered),
                [port.name in scope.chains for port in body.outputs],
                [list(kind_of).index(name) for name in written],
            )
        return self.functions[key, kinds]


@dataclass
class _Scope:
    """One region on its way out."""

    export: _Export
    names: Names
    chains: set[str] = field(default_factory=set)
    holding: dict[str, str] = field(default_factory=dict)
    """For each buffer, the tensor that it holds now."""
    nodes: list[Node] = field(default_factory=list)

    def add_all(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.callee in self.export.program.functions:
                self._call(node)
            elif node.domain == OWN_DOMAIN:
                self._own(node)
            elif node.op == "Loop":
                self._loop(node)
            elif node.op == "If":
                self._if(node)
            else:  # other regions give only tensors, so they cannot have touched an outer buffer
                inner = {key: self._enter(body).finish(body) for key, body in node.regions.items()}
                self.nodes.append(replace(node, attributes={**node.attributes, **inner}))

    def _own(self, node: Node) -> None:
        inputs, outputs = node.inputs, node.outputs
        match node.op:
            case "Transfer" | "Rebind":
                self._copy(inputs[0], outputs[0], node)
                return
            case "Retype":
                self.nodes.append(replace(node, op="Cast", domain="", opset=self.export.opset))
                return
            case "BufferCreate":
                self.holding[outputs[1]] = inputs[1]
            case "BufferLoad":
                self._copy(self.holding[inputs[1]], outputs[1], node)
            case "BufferStore":
                self.holding[inputs[1]] = inputs[2]
            case "BufferStoreSlice":
                self.holding[inputs[1]] = self._scatter(node, self.holding[inputs[1]], *inputs[2:])
        self.chains.add(outputs[0])

    def _scatter(self, store: Node, old: str, value: str, starts: str, steps: str) -> str:
        """Numbers the buffer's places, slices out those that are written, and scatters there."""
        if self.export.opset < OLDEST_OPSET:
            raise GraphError(f"{store} needs opset {OLDEST_OPSET} or later to be made portable")
        emit, constant = self.emit, self._constant

        def padded(first: int, vector: str) -> str:
            return emit("Concat", constant([first]), vector, axis=0)  # so that rank 0 slices too

        shape = emit("Shape", old)
        numbers = emit("Range", constant(0), emit("Size", old), constant(1))
        places = emit("Reshape", numbers, padded(1, shape), allowzero=1)
        starts = emit(
            "Where", emit("Less", starts, constant(0)), emit("Add", starts, shape), starts
        )
        ends = emit("Add", starts, emit("Mul", emit("Shape", value), steps))
        window = emit("Slice", places, padded(0, starts), padded(1, ends), "", padded(1, steps))
        flat = constant([-1])
        indices = emit("Reshape", window, constant([-1, 1]))
        new = emit("ScatterND", emit("Reshape", old, flat), indices, emit("Reshape", value, flat))
        self.nodes[-1] = replace(self.nodes[-1], name=store.name)
        return emit("Reshape", new, shape, allowzero=1)

    def _call(self, node: Node) -> None:
        parameters = self.export.program.functions[node.callee].body.inputs
        kinds = tuple(
            "chain" if name in self.chains else "buffer" if name in self.holding else "value"
            for name in (*node.inputs, *[""] * (len(parameters) - len(node.inputs)))
        )
        lowered = self.export.function(node.callee, kinds)
        inputs = [self.holding.get(name, name) for name in node.inputs if name not in self.chains]
        outputs = self._results(node, lowered.gives_chain)
        outputs += self._advance([node.inputs[position] for position in lowered.written])
        self._keep(replace(node, op=lowered.function.id.name), inputs, outputs, {})

    def _if(self, node: Node) -> None:
        scopes = {key: self._enter(body) for key, body in node.regions.items()}
        read = {name: self.holding[name] for name in node.reads if name in self.holding}
        written = [
            name
            for name, held in read.items()
            if any(scope.holding.get(name, held) != held for scope in scopes.values())
        ]
        for scope in scopes.values():  # a branch that leaves a buffer alone hands it on
            scope.holding = {name: self.holding[name] for name in written} | scope.holding
        branches = {key: scopes[key].finish(body, written) for key, body in node.regions.items()}
        then = node.regions["then_branch"]
        gives_chain = [port.name in scopes["then_branch"].chains for port in then.outputs]
        outputs = [*self._results(node, gives_chain), *self._advance(written)]
        self._keep(node, node.inputs, outputs, branches)

    def _loop(self, node: Node) -> None:
        """The buffers that the body writes become the first carried values."""
        body = node.regions["body"]
        passed = zip(body.inputs, node.inputs, strict=False)
        chains = {port.name for port, name in passed if name in self.chains}
        carried = {name: self.names.fresh(name) for name in body.captures if name in self.holding}
        scope = self._enter(body, chains, carried)
        written = [name for name, start in carried.items() if scope.holding[name] != start]
        scope.nodes[:0] = [
            Node("Identity", (self.holding[name],), (start,), opset=self.export.opset)
            for name, start in carried.items()
            if name not in written
        ]
        own_in, own_out = scope.values(body.inputs), scope.values(body.outputs)
        lowered = scope.region(
            body,
            [*own_in[:2], *(Port(carried[name]) for name in written), *own_in[2:]],
            [*own_out[:1], *scope.final(written), *own_out[1:]],
        )
        inputs = [*(*node.inputs, "", "")[:2], *(self.holding[name] for name in written)]
        inputs += [name for name in node.inputs[2:] if name not in self.chains]
        gives_chain = [port.name in scope.chains for port in body.outputs[1:]]
        outputs = [*self._advance(written), *self._results(node, gives_chain)]
        self._keep(node, inputs, outputs, {"body": lowered})

    def _enter(
        self, body: Region, chains: Iterable[str] = (), holding: dict[str, str] | None = None
    ) -> "_Scope":
        outer = {name: self.holding[name] for name in body.captures if name in self.holding}
        outer_chains = self.chains.intersection(body.captures)
        scope = _Scope(self.export, self.names, outer_chains.union(chains), outer | (holding or {}))
        scope.add_all(body.nodes)
        return scope

    def _results(self, node: Node, gives_chain: list[bool]) -> list[str]:
        """The node's outputs less its chains, with a name for each that it left out."""
        names = [*node.outputs, *[""] * (len(gives_chain) - len(node.outputs))]
        pairs = list(zip(names, gives_chain, strict=True))
        self.chains.update(name for name, chain in pairs if chain and name)
        return [name or self.names.fresh("unused") for name, chain in pairs if not chain]

    def _advance(self, buffers: list[str]) -> list[str]:
        self.holding.update((name, self.names.fresh(name)) for name in buffers)
        return [self.holding[name] for name in buffers]

    def _keep(
        self, node: Node, inputs: Iterable[str], outputs: list[str], regions: dict[str, Region]
    ) -> None:
        if outputs:  # a node that only printed has nothing left to do
            attributes = {**node.attributes, **regions}
            self.nodes.append(
                replace(node, inputs=tuple(inputs), outputs=tuple(outputs), attributes=attributes)
            )

    def _copy(self, source: str, target: str, origin: Node) -> None:
        if target:
            opset = self.export.opset
            self.nodes.append(Node("Identity", (source,), (target,), opset=opset, name=origin.name))

    def _constant(self, contents: Any) -> str:
        return self.emit("Constant", value=np.array(contents, np.int64))

    def emit(self, op: str, *inputs: str, hint: str = "", **attributes: Any) -> str:
        name = self.names.fresh(hint or op.lower())
        self.nodes.append(Node(op, inputs, (name,), attributes, opset=self.export.opset))
        return name

    def values(self, ports: Iterable[Port]) -> list[Port]:
        return [port for port in ports if port.name not in self.chains]

    def final(self, buffers: list[str]) -> list[Port]:
        """Copies of what they hold, since a region's output has to be made inside it."""
        return [Port(self.emit("Identity", self.holding[name], hint=name)) for name in buffers]

    def finish(self, body: Region, written: list[str] | None = None) -> Region:
        return self.region(
            body, body.inputs, [*self.values(body.outputs), *self.final(written or [])]
        )

    def region(self, old: Region, inputs: Iterable[Port], outputs: Iterable[Port]) -> Region:
        gone = self.chains | self.holding.keys()
        hints = tuple(port for port in old.hints if port.name not in gone)
        nodes = tuple(self.nodes)
        return replace(old, inputs=tuple(inputs), nodes=nodes, outputs=tuple(outputs), hints=hints)

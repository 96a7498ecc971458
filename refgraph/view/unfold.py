"""A program unfolded: each node once for each call that reaches it, and each name resolved."""

import re
import warnings
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from refgraph.errors import GraphError, LimitError, RefgraphWarning
from refgraph.ir.analysis import unfolded_size
from refgraph.ir.extent import check_depth
from refgraph.ir.graphs import ONNX_DOMAIN, FunctionId, Node, Port, Program, Region
from refgraph.ir.names import Names
from refgraph.ir.values import Tensor, Value
from refgraph.ir.weights import WEIGHT
from refgraph.passes.type_analysis import TypeAnalysis
from refgraph.semantics.link import Block, Step
from refgraph.semantics.verify import Typing, verify

MAX_NODES = 1_000_000
"""Calls within calls can unfold to exponentially many."""
MAX_GROWTH, FEW_NODES = 100, 5_000
"""Past a few nodes, a view is at most this many times as large as its file's graph. So a small
file never takes long."""

SCOPE = "refgraph.scope"
"""The metadata key under which `Graph.profile_scope` labels a node."""

MODULE = "module"
"""The metadata key for the PyTorch module that made a node, such as `layers.0.mlp`."""

LOOPS = ("Loop", "Scan", "SequenceMap")

Kind: TypeAlias = Literal["input", "weight", "constant", "parameter", "result"]
"""A parameter is an input of a loop's body."""


@dataclass(eq=False)
class DataEdge:
    """One value. Two may share a name, as one in a branch and one outside it do."""

    id: int
    name: str
    kind: Kind
    type: Value | None
    place: "Place | None" = None
    """The node that makes a result, or whose body has a parameter."""
    initial: "DataEdge | None" = None
    """The operand that a parameter starts as, or takes its slices or items from."""
    next: "DataEdge | None" = None
    """The body's result that a carried parameter is in the next iteration."""


@dataclass(eq=False)
class Place:
    """One node, as one call reaches it."""

    id: int
    nodes: tuple[Node, ...]
    """The calls, branches and loops around it, then the node itself."""
    parent: "Place | None"
    position: int | None
    path: list[str]
    step: Step | None
    """None where the program could not be verified."""
    operands: list[DataEdge | None]
    results: list[DataEdge | None] = field(default_factory=list)
    bodies: dict[str, list[DataEdge]] = field(default_factory=dict)
    """The outputs of each of its bodies."""
    is_call: bool = False

    @property
    def node(self) -> Node:
        return self.nodes[-1]

    @property
    def returned(self) -> list[DataEdge]:
        return [edge for edges in self.bodies.values() for edge in edges]


Visible: TypeAlias = MutableMapping[str, DataEdge | None]


def refuse_too_large(program: Program) -> None:
    """Before any other work is done on it."""
    _afford(unfolded_size(program), _most_nodes(program))


def _most_nodes(program: Program) -> int:
    return min(MAX_NODES, max(FEW_NODES, MAX_GROWTH * sum(1 for _ in program.walk())))


def _afford(count: int, most: int) -> None:
    if count > most:
        most = MAX_NODES if count > MAX_NODES else most
        raise LimitError(f"with each call opened, the graph has more than {most:,} nodes")


def unfolded(program: Program) -> "Unfolded":
    """A graph that is invalid, or has operators that we lack, is still worth looking at."""
    try:
        typing = verify(program)
    except GraphError as error:
        message = f"some types are not shown, since the graph cannot be verified: {error}"
        warnings.warn(message, RefgraphWarning, stacklevel=3)
        return Unfolded(program, None, message)
    return Unfolded(program, typing)


class Unfolded:
    def __init__(self, program: Program, typing: Typing | None, warning: str | None = None) -> None:
        self.program, self.warning = program, warning
        self.places: list[Place] = []
        self.edges: list[DataEdge] = []
        self._calling: list[FunctionId] = []
        self._owners = Names()
        main, block = program.main, typing.block if typing else None
        self._most = _most_nodes(program)
        _afford(block.size if block else 0, self._most)
        types = typing.types if typing else _best_guess(program)
        given = [port for port in main.inputs if port.name not in main.constants]
        self.inputs = [self._edge(port.name, _kind_of(port), port.type) for port in given]
        self.scope: Visible = {edge.name: edge for edge in self.inputs}
        self.outputs = self._region(main, block, typing, types, self.scope, None, [])

    def _region(
        self,
        region: Region,
        block: Block | None,
        typing: Typing | None,
        types: Mapping[str, Value | None],
        scope: Visible,
        parent: Place | None,
        prefix: list[str],
    ) -> list[DataEdge]:
        inputs = {port.name for port in region.inputs}
        for name, data in region.constants.items():
            if name not in inputs:
                scope[name] = self._edge(name, "constant", Tensor.of(data))
            elif not scope.get(name):
                scope[name] = self._edge(name, "weight", Tensor.of(data))
        for position, (node, parts) in enumerate(
            zip(region.nodes, _paths(region.nodes), strict=True)
        ):
            _afford(len(self.places), self._most)
            place = Place(
                len(self.places),
                (*parent.nodes, node) if parent else (node,),
                parent,
                None if parent else position,
                prefix + parts,
                block.steps[position] if block else None,
                [scope.get(name) for name in node.inputs],
                is_call=node.callee in self.program.functions,
            )
            self.places.append(place)
            self._enter(place, typing, scope)
            for name in node.outputs:
                edge = self._edge(name, "result", types.get(name), place) if name else None
                place.results.append(edge)
                scope[name] = edge
        return [edge for port in region.outputs if (edge := scope.get(port.name))]

    def _enter(self, place: Place, outer: Typing | None, scope: Visible) -> None:
        node, step = place.node, place.step
        if not (bodies := self._bodies(place)):
            return
        regions = sum(bool(one.regions) for one in place.nodes)
        check_depth(regions, len(place.nodes) - regions)
        # The bodies of two nodes with one name must not fall into one group.
        *above, _ = place.path
        place.path[-1] = self._owners.fresh("/".join(place.path)).split("/")[len(above)]
        self._calling.append(node.callee)
        for key, region in bodies.items():
            typing = outer.inner.get((step, key)) if outer and step else None
            types = typing.types if typing else {p.name: p.type for p in _declared(region)}
            names = [port.name for port in region.inputs]
            inner: Visible = dict(zip(names, place.operands, strict=False))
            parameters = []
            if not place.is_call:
                parameters = [self._edge(x, "parameter", types.get(x), place) for x in names]
                own: Visible = {edge.name: edge for edge in parameters}
                inner = ChainMap(own, scope)
            block, prefix = step.bodies[key] if step else None, [*place.path, key]
            place.bodies[key] = self._region(region, block, typing, types, inner, place, prefix)
            if node.domain == ONNX_DOMAIN and node.op in LOOPS:
                _connect(place, parameters)
        self._calling.pop()

    def _bodies(self, place: Place) -> dict[str, Region]:
        if place.step:
            return {key: block.region for key, block in place.step.bodies.items()}
        if not place.is_call:
            return place.node.regions
        recursive = place.node.callee in self._calling
        return {} if recursive else {"body": self.program.functions[place.node.callee].body}

    def _edge(
        self, name: str, kind: Kind, type: Value | None, place: Place | None = None
    ) -> DataEdge:
        self.edges.append(DataEdge(len(self.edges), name, kind, type, place))
        return self.edges[-1]


def _connect(loop: Place, parameters: list[DataEdge]) -> None:
    """Says where each parameter of a loop's body comes from."""
    node, operands = loop.node, loop.operands
    if node.op == "Loop":  # the first parameter counts the iterations
        carried = parameters = parameters[1:]
        operands = operands[1:]
    else:
        scanned = (loop.step or node).attributes.get("num_scan_inputs")
        carried = parameters[:-scanned] if isinstance(scanned, int) else []
        if node.op == "Scan" and node.opset < 9:  # the first operand has the rows' lengths
            operands = operands[1:]
    for parameter, operand in zip(parameters, operands, strict=False):
        parameter.initial = operand
    for parameter, result in zip(carried, loop.returned, strict=False):
        parameter.next = result


def _paths(nodes: Sequence[Node]) -> Iterator[list[str]]:
    """The scopes of each node, and then the rest of its name. A PyTorch module is a scope, and each
    further call of it is another, such as `relu_1`."""
    calls: Counter[tuple[str, ...]] = Counter()
    current: list[tuple[str, str]] = []
    for node in nodes:
        name = node.name or next(filter(None, node.outputs), "")
        scope = node.metadata.get(SCOPE, "")
        if MODULE in node.metadata and not scope and "/" not in name:
            modules = re.split(r"\.(?!\d)", node.metadata[MODULE])
            for depth, module in enumerate(modules):
                if depth == len(current) or current[depth][0] != module:
                    count = calls[key := (*(shown for _, shown in current[:depth]), module)]
                    calls[key] += 1
                    current[depth:] = [
                        (module, f"{module}_{count}" if module and count else module)
                    ]
            del current[len(modules) :]
            scope = "/".join(shown for _, shown in current)
        yield [part for part in f"{scope}/{name}".split("/") if part] or [node.op]


def _kind_of(port: Port) -> Kind:
    return "weight" if WEIGHT in port.metadata else "input"


def _declared(region: Region) -> tuple[Port, ...]:
    return (*region.hints, *region.outputs, *region.inputs)


def _best_guess(program: Program) -> dict[str, Value | None]:
    """Types the nodes that can be typed, and takes the file's word for the results of the rest."""
    main, analysis = program.main, TypeAnalysis(program)
    declared = {port.name: port.type for port in _declared(main)}
    analysis.types |= {name: Tensor.of(data) for name, data in main.constants.items()}
    analysis.types |= {port.name: port.type for port in main.inputs}
    for node in main.nodes:
        analysis.learn(node)
        for name in node.outputs:
            analysis.types[name] = analysis.types.get(name) or declared.get(name)
    return analysis.types

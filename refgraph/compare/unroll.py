"""Replaces branches and loops by the nodes that one sample runs, so that these can be paired."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from refgraph.compare.interface import standard
from refgraph.compare.models import Model, Sample, Stored, changed
from refgraph.errors import RunError
from refgraph.interpreter.evaluate import Interpreter, Scope
from refgraph.ir.dtypes import Array
from refgraph.ir.edit import prune, rename_node
from refgraph.ir.graphs import Node, Region
from refgraph.ir.names import Names
from refgraph.ir.values import Value
from refgraph.semantics.link import Block, Step
from refgraph.semantics.operator import Operands

MOST_COPIES = 2_000
"""A loop that would grow a model by more nodes stays one node."""

_Route = tuple[str, int]
"""The attribute that holds the region which a node ran, and how often it did."""


def unrolled(a: Model, b: Model, sample: Sample) -> tuple[Model, Model]:
    """A node that takes another route in B than in A stays whole in both."""
    room = MOST_COPIES
    while True:
        ours, theirs = _routes(a, sample), _routes(b, sample)
        if len(ours) == len(theirs):
            twins = list(zip(ours, theirs, strict=True))
            ours = {x: ours[x] for x, y in twins if ours[x] == theirs[y]}
            theirs = {y: theirs[y] for x, y in twins if x in ours}
        else:
            twins = [(x, x) for x in (*ours, *theirs)]
        routes, chosen = ours | theirs, dict[Node, _Route]()
        for x, y in twins:
            key, times = routes.get(x, ("", 0))
            if times and (copies := (times - 1) * sum(1 for _ in x.regions[key].walk())) <= room:
                room -= copies
                chosen[x] = chosen[y] = key, times
        if not chosen:
            return a, b
        a, b = _Unroller(a).model(chosen), _Unroller(b).model(chosen)


class _Counter(Interpreter):
    def __init__(self, model: Model) -> None:
        super().__init__(Stored(model.precision), model.limits)
        self.entries: Counter[Block] = Counter()

    def enter(self, block: Block, arguments: Operands, outer: Scope) -> list[Value]:
        self.entries[block] += 1
        return super().enter(block, arguments, outer)


def _routes(model: Model, sample: Sample) -> dict[Node, _Route]:
    if not (steps := list(filter(_can_unroll, model.steps))):
        return {}
    counter = _Counter(model)
    with suppress(RunError):  # the report says so if B fails
        model.run(sample, counter)
    counts = {
        step.node: [(key, counter.entries[body]) for key, body in step.bodies.items()]
        for step in steps
    }
    return {node: max(found, key=lambda route: route[1]) for node, found in counts.items()}


def _can_unroll(step: Step) -> bool:
    node = step.node
    return not node.domain and (node.op in ("If", "Loop") or (node.op == "Scan" and node.opset > 8))


class _Unroller:
    def __init__(self, model: Model) -> None:
        self._model, self._names = model, Names.beside(model.program.main)
        self._nodes: list[Node] = []
        self._constants = dict(model.program.main.constants)
        self._origins = dict(model.origins)

    def model(self, routes: dict[Node, _Route]) -> Model:
        for node in self._model.program.main.nodes:
            if node not in routes:
                self._nodes.append(node)
                continue
            key, times = routes[node]
            self._owner = node
            if node.op == "If":
                results = self._copy(node.regions[key], [], "")
            else:
                results = (self._loop if node.op == "Loop" else self._scan)(node, times)
            for result, name in zip(results, node.outputs, strict=False):
                if name:
                    self._add(standard("Identity", [result], name))
        found = changed(self._model, nodes=tuple(self._nodes), constants=self._constants)
        main = prune(found.program.main)
        return replace(changed(found, nodes=main.nodes), origins=self._origins)

    def _loop(self, node: Node, times: int) -> list[str]:
        states, turns = list(node.inputs[2:]), []
        for turn in range(times):
            counters = self._constant(np.array(turn, np.int64)), self._constant(np.array(True))
            _, *results = self._copy(node.regions["body"], [*counters, *states], f"@{turn}")
            states, scanned = results[: len(states)], results[len(states) :]
            turns.append(scanned)
        return [*states, *(self._stacked(items, 0) for items in zip(*turns, strict=True))]

    def _scan(self, node: Node, times: int) -> list[str]:
        def setting(key: str, at: int) -> int:
            return int(listed[at]) if (listed := node.attributes.get(key)) else 0

        count = len(node.inputs) - node.attributes["num_scan_inputs"]
        states, turns = list(node.inputs[:count]), []
        for turn in range(times):
            slices = []
            for at, name in enumerate(node.inputs[count:]):
                index = times - 1 - turn if setting("scan_input_directions", at) else turn
                inputs = [name, self._constant(np.array(index, np.int64))]
                slices.append(self._emit("Gather", inputs, axis=setting("scan_input_axes", at)))
            results = self._copy(node.regions["body"], [*states, *slices], f"@{turn}")
            states, scanned = results[:count], results[count:]
            turns.append(scanned)
        for at, items in enumerate(zip(*turns, strict=True)):
            items = items[::-1] if setting("scan_output_directions", at) else items
            states.append(self._stacked(items, setting("scan_output_axes", at)))
        return states

    def _copy(self, body: Region, arguments: Sequence[str], suffix: str) -> list[str]:
        def fresh(name: str) -> str:
            return self._names.fresh(name + suffix) if suffix or name in taken else name

        taken = {*self._model.program.main.names, *self._constants}
        taken.update(name for node in self._nodes for name in node.outputs)
        names = {name: fresh(name) for name in sorted(body.names)}
        names |= {port.name: name for port, name in zip(body.inputs, arguments, strict=True)}
        self._constants |= {names[name]: x for name, x in body.constants.items()}
        for node in body.nodes:
            self._nodes.append(copy := replace(rename_node(node, names)))
            self._origins[copy] = self._model.origin(node)
            # Renaming what an inner region reads copies its nodes too.
            for old, new in zip(node.walk(), copy.walk(), strict=True):
                self._origins[new] = self._model.origin(old)
        return [names.get(port.name, port.name) for port in body.outputs]

    def _stacked(self, items: Sequence[str], axis: int) -> str:
        axes = self._constant(np.array([axis], np.int64))
        return self._emit("Concat", [self._emit("Unsqueeze", [x, axes]) for x in items], axis=axis)

    def _constant(self, x: Array) -> str:
        self._constants[name := self._names.fresh("unrolled")] = x
        return name

    def _emit(self, op: str, inputs: Sequence[str], **attributes: int) -> str:
        self._add(standard(op, inputs, name := self._names.fresh("unrolled"), attributes))
        return name

    def _add(self, node: Node) -> None:
        self._nodes.append(node)
        self._origins[node] = self._model.origin(self._owner)

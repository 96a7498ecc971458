"""One round over a region. Each node in turn is folded, bypassed, rewritten or else placed.

A step looks only back, at nodes already placed, and what it builds is visited next. So a round
takes time in proportion to the graph, and a few rounds reach the end.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from refgraph.ir.dtypes import Array
from refgraph.ir.edit import map_regions, rename_node
from refgraph.ir.graphs import ONNX_DOMAIN, Node, Region
from refgraph.ir.values import Chain, Tensor, stored_bytes
from refgraph.passes.applicator import PatternApplicator
from refgraph.passes.dead_code import remove_unused
from refgraph.passes.folding import bytes_of
from refgraph.passes.matcher import Matcher
from refgraph.passes.rewrite import Rewrite
from refgraph.passes.type_analysis import is_known
from refgraph.passes.worklist import Bits, PassContext, WorklistGraph

FUSED = "refgraph.fused"
"""The metadata key under which a node lists, in JSON, the nodes that it replaced."""

_MOST_REMEMBERED = 256
_GENERATIONS = 3
"""How often a replacement may itself be replaced within one round."""
_MOST_GROWTH = 2**20
"""By how many bytes a folded result may be larger than its operands."""


def run_round(region: Region, context: PassContext, patterns: PatternApplicator) -> Region:
    if patterns.options.remove_unused:
        region = remove_unused(region, context)
    return _Round(region, context, patterns).run()


class _Round:
    def __init__(self, region: Region, context: PassContext, patterns: PatternApplicator) -> None:
        self.context, self.analysis, self.statistics = context, context.analysis, context.statistics
        self.patterns, self.options = patterns, patterns.options
        self.budget = context.analysis.folder.budget
        self.graph = WorklistGraph(region, context)
        self.aliases: dict[str, str] = {}
        self.by_bits: dict[Bits, str] = {}
        self.pending = [(node, 0) for node in reversed(region.nodes)]
        """The nodes to visit, the next one last, each with how many rewrites it descends from."""

    def run(self) -> Region:
        region = self.graph.region
        defaults = {port.name for port in region.inputs}
        for name, data in region.constants.items():
            if name not in defaults:
                self._add_constant(name, data)
        for node in region.nodes:
            if not node.inputs:
                self.analysis.learn(node)  # so that a pattern can see the constants of later nodes
        while self.pending:
            self._visit(*self.pending.pop())
            while self.graph.unread and self.options.remove_unused:
                self.budget.room += stored_bytes(self.graph.constants[self.graph.unread.pop()])
        nodes, constants = tuple(self.graph.nodes), self.graph.constants
        if nodes == region.nodes and constants.keys() == region.constants.keys():
            return region
        return replace(region, nodes=nodes, constants=constants)

    def _visit(self, node: Node, generation: int) -> None:
        self.statistics.start_step()
        node = rename_node(node, self.aliases)
        self.analysis.learn(node)
        if any(node.outputs) and not self.context.effects.must_stay(node):
            folds = self.options.constant_folding or generation > 0
            if self._is(node, "Identity"):
                return self._identity(node)
            if self._is(node, "Constant") and self._constant(node, folds):
                return None
            if folds and (self._fold(node) or self._choose_branch(node)):
                return None
            if self._merge(node, generation):
                return None
            if generation < _GENERATIONS and self._rewrite(node, generation):
                return None
        if self.options.recursive and node.regions:
            inner = map_regions(node, lambda body: run_round(body, self.context, self.patterns))
            self.graph.readers.update(inner.reads)
            self.graph.release(node.reads)
            node = inner
        return self.graph.place(node)

    def _is(self, node: Node, op: str) -> bool:
        standard = node.op == op and node.domain == ONNX_DOMAIN
        return standard and node.callee not in self.context.program.functions

    # Clean-up.

    def _identity(self, node: Node) -> None:
        (source,), (name,) = node.inputs, node.outputs
        if self.options.remove_identity:
            self._alias(name, source)
        if name in self.graph.outputs or not self.options.remove_identity:
            self.graph.place(node)
        else:
            self.statistics.count("remove_identity_nodes", 0, 1 + self.graph.release([source]))

    def _alias(self, name: str, source: str) -> None:
        self.aliases[name] = source
        self.graph.readers[source] += self.graph.readers.pop(name, 0)

    def _add_constant(self, name: str, data: Array, *, new: bool = False) -> None:
        self.graph.constants[name] = data
        self.analysis.note(name, Tensor.of(data))
        first = self._first_with_bits(name, data) if new or self.options.constant_fusing else name
        if first != name and name not in self.graph.outputs:
            del self.graph.constants[name]
            if self.graph.is_read(first):  # or else that has given its room back, and stays now
                self.budget.room += stored_bytes(data)
            self._alias(name, first)
            self.statistics.count("constant_fusing")

    def _first_with_bits(self, name: str, data: Array) -> str:
        if name not in self.context.bits:
            self.context.bits[name] = Bits(data)
        first = self.by_bits.setdefault(self.context.bits[name], name)
        if first not in self.graph.constants and first not in self.graph.makers:
            first = self.by_bits[self.context.bits[name]] = name
        return first

    def _constant(self, node: Node, folds: bool) -> bool:
        (name,) = node.outputs
        data = self.analysis.data(name)
        if data is None:
            return False
        if folds or data.size >= self.options.constant_size:
            self._store(node, {name: data}, "constant_folding" if folds else "constant_size")
        elif self.options.constant_fusing and (first := self._first_with_bits(name, data)) != name:
            self._replace(node, [self._copy(first, name)], "constant_fusing")
        else:
            self.graph.place(node)
        return True

    def _merge(self, node: Node, generation: int) -> bool:
        """Several rewrites that build the same node share one, as do equal ConstantOfShapes."""
        fuses = self.options.constant_fusing and self._is(node, "ConstantOfShape")
        twin = self.graph.twin(node) if fuses or generation else None
        if twin:
            pairs = zip(twin.outputs, node.outputs, strict=True)
            copies = [self._copy(source, name) for source, name in pairs if name]
            self._replace(node, copies, "constant_fusing" if fuses else "remove_duplicates")
        return twin is not None

    # Folding.

    def _fold(self, node: Node) -> bool:
        step, types = self.analysis.step(node), self.analysis.types
        # A backend needs to see DequantizeLinear to use its integer kernels.
        if (
            step is None
            or node.outputs in self.context.unfoldable
            or self._is(node, "DequantizeLinear")
        ):
            return False
        operands = {name: x for name in step.reads if is_known(x := types.get(name)) and x}
        if len(operands) == len(set(step.reads)):
            most = bytes_of(operands.values()) + _MOST_GROWTH
            results = self.analysis.folder.evaluate(node, operands, most)
            if results is None:
                self.context.unfoldable.add(node.outputs)
                return False
            for name, value in results.items():
                self.analysis.note(name, value)
        # Otherwise the types may still tell the results, as they do for the Shape of a static one.
        wanted = [name for name in node.outputs if name and self.graph.is_read(name)]
        arrays = {name: data for name in wanted if (data := self.analysis.data(name)) is not None}
        if len(arrays) < len(wanted) or not wanted:
            return False
        size = sum(map(stored_bytes, arrays.values()))
        if not self.budget.has_room(size):
            return False
        self.budget.room -= size
        self._store(node, arrays, "constant_folding")
        return True

    def _store(self, node: Node, arrays: dict[str, Array], title: str) -> None:
        copies = []
        for name, data in arrays.items():
            if name in self.graph.outputs:
                stored = self.context.names.fresh(f"{name}/value")
                copies.append(self._copy(stored, name))
                name = stored
            self._add_constant(name, data)
        self._replace(node, copies, title)

    def _choose_branch(self, node: Node) -> bool:
        condition = self.analysis.data(node.inputs[0]) if self._is(node, "If") else None
        if condition is None or condition.size != 1 or len(node.regions) != 2:
            return False
        if self.context.has_chains:
            types = [self.analysis.types.get(name) for name in node.outputs if name]
            if None in types or Chain() in types:
                return False
        branch = node.regions["then_branch" if condition.item() else "else_branch"]
        for name, data in branch.constants.items():
            self._add_constant(name, data)
        # Runtimes want the names of a graph's nodes to be distinct.
        prefix = node.name or next(filter(None, node.outputs))
        nodes = [replace(one, name=one.name and f"{prefix}/{one.name}") for one in branch.nodes]
        results = zip(branch.outputs, node.outputs, strict=True)
        nodes += [self._copy(port.name, name) for port, name in results if name]
        self._replace(node, nodes, "constant_folding")
        return True

    # Patterns.

    def _rewrite(self, node: Node, generation: int) -> bool:
        rewrite = self.patterns.find_rewrite(Matcher(self.graph, node))
        if rewrite is None:
            return False
        for name, data in rewrite.built.constants.items():
            self.budget.room -= stored_bytes(data)
            self._add_constant(name, data, new=True)
        title = f"apply_{rewrite.pattern.name}Pattern"
        self._replace(node, self._in_place_of(node, rewrite), title, generation + 1)
        for name in rewrite.built.taken:
            if maker := self.graph.makers.get(name):
                removed = 1 + self.graph.release(self.graph.remove(maker))
                self.statistics.entry(title)["removed"] += removed
        return True

    def _in_place_of(self, root: Node, rewrite: Rewrite) -> list[Node]:
        """The new nodes, of which the last takes over the root's name, and its outputs too."""
        nodes = list(rewrite.built.nodes)
        moves = {new: old for old, new in rewrite.pairs if nodes and new in nodes[-1].outputs}
        if nodes:
            metadata = dict(root.metadata)
            if len(rewrite.matched) > 1:
                metadata[FUSED] = json.dumps(_origins(rewrite.matched))
            last = rename_node(nodes[-1], moves)
            nodes[-1] = replace(last, name=root.name, doc=root.doc, metadata=metadata)
        for old, new in rewrite.pairs:
            if moves.get(new) != old:
                nodes.append(self._copy(moves.get(new, new), old))
        return nodes

    def _copy(self, source: str, name: str) -> Node:
        return Node("Identity", (source,), (name,), opset=self.context.opset)

    def _replace(self, node: Node, nodes: Sequence[Node], title: str, generation: int = 0) -> None:
        self.graph.readers.update(self.aliases.get(x, x) for one in nodes for x in one.reads)
        self.statistics.count(title, len(nodes), 1 + self.graph.release(node.reads))
        self.pending += [(one, generation) for one in reversed(nodes)]


def _origins(nodes: Iterable[Node]) -> list[str]:
    names: list[str] = []
    for node in nodes:
        try:
            names += map(str, json.loads(node.metadata[FUSED]))
        except (KeyError, ValueError, TypeError):
            names.append(node.name or node.outputs[0])
    return list(dict.fromkeys(names))[:_MOST_REMEMBERED]

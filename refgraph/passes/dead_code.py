"""Removing what nothing reads, and the copies that only give an output its name."""

from collections import Counter
from dataclasses import replace

from refgraph.ir.edit import map_regions, rename_node
from refgraph.ir.graphs import ONNX_DOMAIN, Node, Region
from refgraph.passes.effects import Effects
from refgraph.passes.statistics import Journal
from refgraph.passes.worklist import Scope

_ANY_CONSTANT = 9
"""The opset from which ONNX's Constant is not for floats alone."""


def without_unused(region: Region, effects: Effects, journal: Journal) -> Region:
    needed = {port.name for port in (*region.inputs, *region.outputs)}
    kept = []
    for node in reversed(region.nodes):
        if not needed.isdisjoint(node.outputs) or effects.must_stay(node):
            kept.append(node)
            needed.update(node.reads)
        else:
            journal.count("remove_unused", 0, 1)
    constants = {name: data for name, data in region.constants.items() if name in needed}
    if len(kept) == len(region.nodes) and len(constants) == len(region.constants):
        return region
    return replace(region, nodes=tuple(reversed(kept)), constants=constants)


def finished(region: Region, scope: Scope, journal: Journal) -> Region:
    options = journal.options
    if options.recursive:
        nodes = (map_regions(node, lambda x: finished(x, scope, journal)) for node in region.nodes)
        region = replace(region, nodes=tuple(nodes))
    if options.remove_unused:
        region = without_unused(region, scope.effects, journal)
    region = _with_direct_outputs(region, scope, journal)
    return replace(region, hints=tuple(hint for hint in region.hints if hint.name in region.names))


def _with_direct_outputs(region: Region, scope: Scope, journal: Journal) -> Region:
    """An output has to be made by a node of its own region, and so some copies have to stay."""
    outputs = {port.name for port in region.outputs}
    fixed = outputs | {port.name for port in region.inputs}
    readers = Counter(name for node in region.nodes for name in node.reads)
    free = {x for node in region.nodes if not scope.effects.must_stay(node) for x in node.outputs}
    constants, renamed, nodes = dict(region.constants), dict[str, str](), []
    for node in region.nodes:
        is_copy = node.callee == (ONNX_DOMAIN, "Identity", "") and node.outputs[0] in outputs
        if is_copy and not scope.effects.must_stay(node) and node.inputs[0] not in fixed:
            (source,), (name,) = node.inputs, node.outputs
            if source in free and source not in renamed and journal.options.remove_identity:
                renamed[source] = name
                journal.count("remove_identity_nodes", 0, 1)
                continue
            if source in constants and readers[source] == 1 and scope.opset >= _ANY_CONSTANT:
                value = {"value": constants.pop(source)}
                node = Node("Constant", (), (name,), value, opset=scope.opset, name=node.name)
        nodes.append(node)
    direct = tuple(rename_node(node, renamed) for node in nodes)
    return replace(region, nodes=direct, constants=constants)

"""Removing what nothing reads, and the copies that only give an output its name."""

from dataclasses import replace

from refgraph.ir.analysis import use_counts
from refgraph.ir.edit import map_nested, prune, rename_node
from refgraph.ir.graphs import ONNX_DOMAIN, Node, Region
from refgraph.passes.options import OptimizationOptions
from refgraph.passes.worklist import PassContext

_ANY_CONSTANT = 9
"""The opset from which ONNX's Constant is not for floats alone."""


def remove_unused(region: Region, context: PassContext) -> Region:
    pruned = prune(region, context.effects.must_stay)
    for _ in range(len(region.nodes) - len(pruned.nodes)):
        context.statistics.count("remove_unused", 0, 1)
    return pruned


def finished(region: Region, context: PassContext, options: OptimizationOptions) -> Region:
    def finish(region: Region) -> Region:
        if options.remove_unused:
            region = remove_unused(region, context)
        region = _with_direct_outputs(region, context, options)
        return replace(region, hints=tuple(x for x in region.hints if x.name in region.names))

    return map_nested(region, finish) if options.recursive else finish(region)


def _with_direct_outputs(
    region: Region, context: PassContext, options: OptimizationOptions
) -> Region:
    """An output has to be made by a node of its own region, and so some copies have to stay."""
    outputs = {port.name for port in region.outputs}
    fixed = outputs | {port.name for port in region.inputs}
    readers = use_counts(region)
    free = {x for node in region.nodes if not context.effects.must_stay(node) for x in node.outputs}
    constants, renamed, nodes = dict(region.constants), dict[str, str](), []
    for node in region.nodes:
        is_copy = node.callee == (ONNX_DOMAIN, "Identity", "") and node.outputs[0] in outputs
        if is_copy and not context.effects.must_stay(node) and node.inputs[0] not in fixed:
            (source,), (name,) = node.inputs, node.outputs
            if source in free and source not in renamed and options.remove_identity:
                renamed[source] = name
                context.statistics.count("remove_identity_nodes", 0, 1)
                continue
            if source in constants and readers[source] == 1 and context.opset >= _ANY_CONSTANT:
                value = {"value": constants.pop(source)}
                node = Node("Constant", (), (name,), value, opset=context.opset, name=node.name)
        nodes.append(node)
    direct = tuple(rename_node(node, renamed) for node in nodes)
    return replace(region, nodes=direct, constants=constants)

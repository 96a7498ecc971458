"""Copies of nodes and regions under other names. Unlike in the passes, a name may hide another."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from refgraph.ir.edit import map_nodes
from refgraph.ir.graphs import FunctionId, Node, Region


def inner_names(node: Node) -> Iterator[str]:
    for region in node.regions.values():
        yield from region.names
        for inner in region.nodes:
            yield from inner_names(inner)


def redirect_calls(region: Region, callees: Mapping[FunctionId, FunctionId]) -> Region:
    def redirect(node: Node) -> Node:
        domain, name, overload = callees.get(node.callee, node.callee)
        return replace(node, domain=domain, op=name, overload=overload)

    return map_nodes(region, redirect) if callees else region

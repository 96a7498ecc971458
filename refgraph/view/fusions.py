"""The fusions that can be shown without a run: the optimiser's, for layers and attention."""

import json
import warnings
from contextlib import suppress
from dataclasses import replace

from refgraph.errors import GraphError, RefgraphWarning
from refgraph.ir.edit import map_regions
from refgraph.ir.graphs import ONNX_DOMAIN, Node, Program, Region
from refgraph.passes import FUSED, OptimizationOptions, optimize, upgrade_opset
from refgraph.passes.patterns import attention, layers, patterns_in

_OPSET = 24
"""One that has all the fused operators."""

# Nothing else is tidied, so that the rest of the graph stays the one that its author knows.
_OPTIONS = OptimizationOptions(
    patterns=patterns_in(layers, attention),
    recursive=True,
    remove_unused=False,
    remove_identity=False,
    constant_fusing=False,
)


def fused(program: Program) -> Program:
    """The very same program, if nothing in it fuses or it is invalid."""
    with warnings.catch_warnings(action="ignore", category=RefgraphWarning):
        newer = program
        if program.opsets.get(ONNX_DOMAIN, _OPSET) < _OPSET and not program.functions:
            with suppress(GraphError):
                newer = upgrade_opset(program, _OPSET)
        try:
            result, report = optimize(newer, _OPTIONS)
        except GraphError:
            return program
    if not any(row["pattern"].startswith("apply_") and row.get("instances") for row in report):
        return program
    known = {node.outputs for node in program.walk()}
    functions = {k: replace(f, body=_scoped(f.body, known)) for k, f in result.functions.items()}
    return replace(result, main=_scoped(result.main, known), functions=functions)


def replaced_by(node: Node) -> list[str]:
    """The names of the nodes that an optimiser made this one from."""
    try:
        names = json.loads(node.metadata.get(FUSED, "[]"))
    except (ValueError, RecursionError):
        return []  # a file may hold anything there
    return list(map(str, names)) if isinstance(names, list) else []


def _scoped(region: Region, known: set[tuple[str, ...]]) -> Region:
    """Names each node that a rewrite added, so that it is grouped with the one that reads it."""
    scopes: dict[str, str] = {}
    nodes: list[Node] = []
    for node in reversed(region.nodes):
        if not node.name and node.outputs not in known:
            scope = next((scopes[name] for name in node.outputs if name in scopes), "")
            node = replace(node, name=f"{scope}{node.op}_{len(nodes)}")
        scopes.update(dict.fromkeys(node.reads, node.name[: node.name.rfind("/") + 1]))
        nodes.append(map_regions(node, lambda inner: _scoped(inner, known)))
    return replace(region, nodes=tuple(reversed(nodes)))

"""Keeping the values that a file's uninterpreted fields refer to, while the passes run.

A quantization annotation names a scale, and a training graph names the weights that it updates.
"""

from dataclasses import replace

from refgraph.ir.edit import map_bodies, map_nested
from refgraph.ir.graphs import Node, Port, Program, Region
from refgraph.ir.values import Tensor
from refgraph.passes.effects import KEEP
from refgraph.semantics import table

# The values of KEEP by which a pin is told from a user's own mark.
_NODE, _CONSTANT = "refgraph.pinned_node", "refgraph.pinned_constant"


def pinned(program: Program) -> Program:
    """The main graph's constants become inputs' defaults, so that nothing is folded from them."""
    names = _mentioned(program)
    if not names and not any(node.extras.names for node in program.walk()):
        return program
    opset = table.standard_opset(program) or table.STANDARD.oldest

    def pin(node: Node) -> Node:
        wanted = node.extras.names or not names.isdisjoint(node.outputs)
        return replace(node, metadata={KEEP: _NODE, **node.metadata}) if wanted else node

    def change(region: Region) -> Region:
        held = [
            Node("Constant", (), (x,), {"value": data}, opset=opset, metadata={KEEP: _CONSTANT})
            for x, data in region.constants.items()
            if x in names and all(port.name != x for port in region.inputs)
        ]
        gone = {node.outputs[0] for node in held}
        constants = {name: x for name, x in region.constants.items() if name not in gone}
        return replace(region, nodes=(*held, *map(pin, region.nodes)), constants=constants)

    main = program.main
    free = names - {port.name for port in main.inputs}
    ports = (Port(k, Tensor(x.dtype, x.shape)) for k, x in main.constants.items() if k in free)
    main = replace(main, inputs=(*main.inputs, *ports))
    return map_bodies(replace(program, main=main), lambda body: map_nested(body, change))


def unpinned(result: Program, original: Program) -> Program:
    if not _mentioned(original) and not any(node.extras.names for node in original.walk()):
        return result

    def change(region: Region) -> Region:
        constants, nodes = dict(region.constants), []
        for node in region.nodes:
            if (mark := node.metadata.get(KEEP)) == _CONSTANT:
                constants[node.outputs[0]] = node.attributes["value"]
                continue
            own = {key: text for key, text in node.metadata.items() if key != KEEP}
            nodes.append(replace(node, metadata=own) if mark == _NODE else node)
        return replace(region, nodes=tuple(nodes), constants=constants)

    if any(key.name in original.extras.names for key in original.functions):
        # A training graph may call a function that the main graph has ceased to.
        result = replace(result, functions={**original.functions, **result.functions})
    main = replace(result.main, inputs=result.main.inputs[: len(original.main.inputs)])
    return map_bodies(replace(result, main=main), lambda body: map_nested(body, change))


def _mentioned(program: Program) -> set[str]:
    found = (program.extras, *(region.extras for region in program.walk_regions()))
    return {name for extras in found for name in extras.names.values() if name}

"""Moving a program to a later opset of the standard domain, by each old definition's `upgrade`."""

from dataclasses import dataclass, replace

import numpy as np

from refgraph.errors import InputError, RefgraphError
from refgraph.ir.edit import map_regions, with_distinct_names
from refgraph.ir.graphs import ONNX_DOMAIN, Node, Program, Region
from refgraph.ir.names import Names
from refgraph.ir.values import Tensor
from refgraph.passes.inliner import inline_calls
from refgraph.passes.type_analysis import TypeAnalysis
from refgraph.semantics import table
from refgraph.semantics.operator import Operator
from refgraph.semantics.upgrades import Conversion
from refgraph.semantics.verify import fed_type, verify


def upgrade_opset(program: Program, opset: int) -> Program:
    """The same program at a later opset. Refuses a node that it cannot say there."""
    current, newest = program.opsets.get(ONNX_DOMAIN, opset), table.STANDARD.newest
    if not current <= opset <= newest:
        raise InputError(f"cannot go from opset {current} to {opset}; choose {current} to {newest}")
    if opset == current:
        return program
    # A function is generic, but converting a node can take its types and its attributes' values.
    inner = (node for function in program.functions.values() for node in function.body.walk())
    if any(_changes(node, program, opset) for node in inner):
        program = inline_calls(program)
    main = with_distinct_names(program.main)
    upgrader = _Upgrader(program, opset, TypeAnalysis(program), Names.beside(main))
    for port in main.inputs:
        upgrader.analysis.note(port.name, port.type and fed_type(port.type))
    generic = replace(upgrader, analysis=TypeAnalysis(program))
    result = replace(
        program,
        main=upgrader.region(main),
        functions={
            k: replace(f, body=generic.region(f.body)) for k, f in program.functions.items()
        },
        opsets={**program.opsets, ONNX_DOMAIN: opset},
        # Without one, a file gets the IR version that its opset needs.
        header={key: value for key, value in program.header.items() if key != "ir_version"},
    )
    try:
        verify(result)
    except RefgraphError as error:
        raise error.at(f"at opset {opset}") from None
    return result


def _definition(op: str, opset: int) -> Operator | None:
    versions = table.definitions(ONNX_DOMAIN, op)
    found = versions.get(max((version for version in versions if version <= opset), default=0))
    return None if found and found.removed and opset >= found.removed else found


def _changes(node: Node, program: Program, opset: int) -> bool:
    standard = node.domain == ONNX_DOMAIN and node.callee not in program.functions
    return standard and _definition(node.op, node.opset) is not _definition(node.op, opset)


@dataclass(frozen=True)
class _Upgrader:
    program: Program
    opset: int
    analysis: TypeAnalysis
    names: Names

    def region(self, region: Region) -> Region:
        defaults = {port.name for port in region.inputs}
        for name in region.constants.keys() - defaults:
            self.analysis.note(name, Tensor.of(region.constants[name]))
        constants, nodes = dict(region.constants), list[Node]()
        for node in region.nodes:
            self.analysis.learn(node)
            step = self.analysis.step(node)
            if step and _changes(node, self.program, self.opset):
                known = (self.names, self.analysis.types, self.analysis.data)
                conversion = Conversion(node, self.opset, step.attributes, constants, *known)
                nodes += _converted(step.operator, conversion)
            else:
                opset = node.opset if node.domain else self.opset
                nodes.append(replace(map_regions(node, self.region), opset=opset))
        return replace(region, nodes=tuple(nodes), constants=constants)


def _converted(operator: Operator, c: Conversion) -> list[Node]:
    c.need(operator.upgrade, "its meaning has changed")
    assert operator.upgrade
    operator.upgrade(c)
    for position, slot in enumerate(table.lookup(ONNX_DOMAIN, c.op, c.opset).signature.inputs):
        if (value := c.attributes.pop(slot.name, None)) is not None:
            c.set_input(position, np.array([value] if slot.name == "k" else value, np.int64))
    node = replace(c.old, op=c.op, attributes=c.attributes, opset=c.opset)
    return [*c.before, replace(node, inputs=tuple(c.inputs), outputs=tuple(c.outputs)), *c.after]

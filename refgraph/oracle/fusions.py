"""The nodes whose neighbours change how much error a backend may make in them."""

from collections.abc import Mapping

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Node
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.domains.onnx.elementwise.arithmetic import divide, multiply
from refgraph.semantics.link import Block, Step


def scaled_by_fractions(block: Block) -> set[Node]:
    """The nodes whose result is multiplied by a constant that is not whole.

    `(x - 127) / 255` may become `x / 255 - 127 / 255`, which rounds even if `x` is whole.
    """
    constants = _constants(block)
    scaled = {name for step in block.steps if _scales(step, constants) for name in step.reads}
    return {step.node for step in block.steps if not scaled.isdisjoint(step.node.outputs)}


def requantised(block: Block) -> dict[Node, Array]:
    """The QuantizeLinear nodes that a backend may fuse with a product of dequantised operands, each
    with the largest factor from the integer sums to its own steps."""
    constants = _constants(block)
    unit: dict[str, float] = {}  # what a step of the integers behind a value is worth
    sums: dict[str, float] = {}  # the same, for a sum of products and what follows from it
    found = {}
    for step in block.steps:
        node, first = step.node, next(iter(step.reads), "")
        scale = constants.get(node.inputs[1]) if len(node.inputs) > 1 else None
        factors = [unit[name] for name in node.inputs[:2] if name in unit]
        if node.op == "DequantizeLinear" and scale is not None:
            unit[node.outputs[0]] = float(np.abs(scale.astype(np.float64)).max(initial=0))
        elif node.op == "QuantizeLinear":
            if first in sums and scale is not None and scale.size == 1:
                found[node] = sums[first] / np.abs(scale.astype(np.float64)).reshape(())
        elif len(factors) == 2:
            sums.update(dict.fromkeys(node.outputs, factors[0] * factors[1]))
        elif made := [sums[name] for name in step.reads if name in sums]:  # a bias, an activation
            sums.update(dict.fromkeys(node.outputs, max(made)))
        elif step.operator.allowance is MOVED and first in unit:
            unit.update(dict.fromkeys(node.outputs, unit[first]))
    return found


def _constants(block: Block) -> dict[str, Array]:
    constants = dict(block.region.constants)
    for step in block.steps:
        if not step.reads and isinstance(value := step.attributes.get("value"), np.ndarray):
            constants[step.node.outputs[0]] = value
    return constants


def _scales(step: Step, constants: Mapping[str, Array]) -> bool:
    if step.operator.meaning is divide:
        return step.reads[1] in constants
    if step.operator.meaning is not multiply:
        return False
    factors = (constants[name] for name in step.reads if name in constants)
    return any(dtypes.is_float(x.dtype) and np.any(x != np.rint(x)) for x in factors)

"""The sums whose neighbours change how much error a backend may make in them."""

from collections.abc import Mapping

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Node
from refgraph.semantics.domains.onnx.elementwise.arithmetic import divide, multiply
from refgraph.semantics.link import Block, Step


def scaled_by_fractions(block: Block) -> set[Node]:
    """The nodes whose result is multiplied by a constant that is not whole.

    `(x - 127) / 255` may become `x / 255 - 127 / 255`, which rounds even if `x` is whole.
    """
    constants = dict(block.region.constants)
    for step in block.steps:
        if not step.reads and isinstance(value := step.attributes.get("value"), np.ndarray):
            constants[step.node.outputs[0]] = value
    scaled = {name for step in block.steps if _scales(step, constants) for name in step.reads}
    return {step.node for step in block.steps if not scaled.isdisjoint(step.node.outputs)}


def _scales(step: Step, constants: Mapping[str, Array]) -> bool:
    if step.operator.meaning is divide:
        return step.reads[1] in constants
    if step.operator.meaning is not multiply:
        return False
    factors = (constants[name] for name in step.reads if name in constants)
    return any(dtypes.is_float(x.dtype) and np.any(x != np.rint(x)) for x in factors)

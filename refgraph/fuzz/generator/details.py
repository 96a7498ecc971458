"""Making a detail matter: an attribute or an optional input without which the result would differ.

A backend that ignores `ceil_mode` is right on every size that the stride divides.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from refgraph.fuzz.generator.constraints import is_random, signature_of
from refgraph.fuzz.generator.options import own_opset
from refgraph.fuzz.generator.scope import GeneratorScope, Unfit
from refgraph.ir import dtypes
from refgraph.ir.graphs import Node
from refgraph.ir.values import Tensor, Value
from refgraph.semantics import table

_HINTS = """chunk_size hidden_size kernel_shape locale precision seed softmax_precision stash_type
v_num_heads"""
"""These change no result by more than rounding may."""


@cache
def details_of(op: str, opset: int) -> tuple[str, ...]:
    signature = signature_of(op, opset)
    names = [name for name, attribute in signature.attributes.items() if not attribute.required]
    names += [slot.name for slot in signature.inputs if slot.optional and not slot.variadic]
    if is_random(op) or op in ("Constant", "Dropout", "Loop", "Optional", "Scan"):
        return ()
    return tuple(
        x for x in names if signature.has(x, own_opset(op, opset)) and x not in _HINTS.split()
    )


def require_to_matter(scope: GeneratorScope, op: str, detail: str) -> None:
    """Of the operator's last node."""
    node = next(node for node in reversed(scope.nodes) if (node.domain, node.op) == table.split(op))
    without = _without(node, detail)
    if (without.inputs, without.attributes.keys()) == (node.inputs, node.attributes.keys()):
        raise Unfit
    try:
        _, others = scope.evaluate(without)
    except Unfit:
        return
    results = (scope.draft.variables[name].example for name in node.outputs)
    if all(map(_alike, results, others)):
        raise Unfit


def _without(node: Node, detail: str) -> Node:
    signature = table.lookup(node.domain, node.op, node.opset).signature
    inputs = ("" if signature.input(i).name == detail else x for i, x in enumerate(node.inputs))
    attributes = {name: x for name, x in node.attributes.items() if name != detail}
    return replace(node, inputs=tuple(inputs), attributes=attributes)


def _alike(a: Value, b: Value) -> bool:
    if not (isinstance(a, Tensor) and isinstance(b, Tensor) and dtypes.is_float(a.dtype)):
        return repr(a) == repr(b)
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    x, y = a.array.astype(np.float64), b.array.astype(np.float64)
    with np.errstate(all="ignore"):
        return not (abs(x - y) > 1e-4 * abs(x)).any() and (np.isnan(x) == np.isnan(y)).all()

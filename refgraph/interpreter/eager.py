"""Operators applied one at a time, outside any graph. The examples in the specification use it."""

import numpy as np

from refgraph.errors import RunError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.policies import Canonical, rounded
from refgraph.ir.graphs import MICROSOFT_DOMAIN, ONNX_DOMAIN, OWN_DOMAIN
from refgraph.ir.values import Value, map_tensors
from refgraph.semantics import table
from refgraph.semantics.compose import Ops
from refgraph.semantics.operator import Attributes, Operands, Operator
from refgraph.semantics.rules import RuleViolation

_NEWEST = table.NEWEST_OPSET[ONNX_DOMAIN]


def eager(opset: int = _NEWEST) -> Ops:
    """The operators of an opset. Lists of floats are float32, and lists of integers int64.

    >>> eager().Add([1.0, 2.0], 0.5)
    float32[2] [1.5, 2.5]
    """
    return eager_under(Canonical(listener=print), opset)


def eager_under(policy: Canonical, opset: int = _NEWEST) -> Ops:
    interpreter = Interpreter(policy)
    opsets = {**table.NEWEST_OPSET, ONNX_DOMAIN: opset}

    def lookup(name: str) -> tuple[Operator, int]:
        domains = (OWN_DOMAIN, ONNX_DOMAIN, MICROSOFT_DOMAIN)
        domain = next((one for one in domains if (one, name) in table.TABLE), ONNX_DOMAIN)
        return table.lookup(domain, name, opsets[domain]), opsets[domain]

    def apply(operator: Operator, operands: Operands, attributes: Attributes) -> list[Value]:
        try:
            with np.errstate(all="ignore"):
                operands = [x and map_tensors(x, rounded) for x in operands]
                operator.signature.check_types(operands, (), opsets[operator.domain])
                results = interpreter.apply(operator, operands, attributes)
                return [map_tensors(result, interpreter.policy.round) for result in results]
        except RuleViolation as broken:
            raise broken.as_error(RunError) from None

    return Ops(apply, lookup, interpreter.policy)

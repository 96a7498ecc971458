"""Operators applied one at a time, outside any graph. The examples in the specification use it."""

import numpy as np

from refgraph.errors import RunError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.policies import Canonical, rounded
from refgraph.ir.graphs import ONNX_DOMAIN
from refgraph.ir.values import Value, map_tensors
from refgraph.semantics import table
from refgraph.semantics.compose import Ops
from refgraph.semantics.operator import Attributes, Operands, Operator
from refgraph.semantics.rules import RuleViolation


def eager(opset: int = table.STANDARD.newest, domain: str = ONNX_DOMAIN) -> Ops:
    """The operators of an opset. Lists of floats are float32, and lists of integers int64.
    With a `domain`, the opset is that domain's, and its operators go by their bare names too.

    >>> eager().Add([1.0, 2.0], 0.5)
    float32[2] [1.5, 2.5]
    """
    return eager_under(Canonical(listener=print), opset, domain)


def eager_under(
    policy: Canonical, opset: int = table.STANDARD.newest, domain: str = ONNX_DOMAIN
) -> Ops:
    interpreter = Interpreter(policy)
    opsets = {name: one.newest for name, one in table.DOMAINS.items()}
    opsets[domain] = min(opset, opsets[domain])

    def lookup(name: str) -> tuple[Operator, int]:
        where, name = (domain, name) if table.definitions(domain, name) else table.split(name)
        return table.lookup(where, name, opsets[where]), opsets[where]

    def apply(operator: Operator, operands: Operands, attributes: Attributes) -> list[Value]:
        try:
            with np.errstate(all="ignore"):
                operands = [x and map_tensors(x, rounded) for x in operands]
                operator.signature.check_types(operands, (), opsets[operator.domain])
                results = interpreter.apply(operator, operands, attributes)
                return [map_tensors(result, interpreter.policy.round) for result in results]
        except RuleViolation as violation:
            raise violation.as_error(RunError) from None

    return Ops(apply, lookup, interpreter.policy)

"""Every definition has an example in its docstring, and the example is right."""

import doctest
import math

import numpy as np
import pytest

from refgraph.interpreter import eager
from refgraph.ir import Tensor, dtypes
from refgraph.semantics.operators import FAMILIES
from tests import support

DEFINITIONS = [operator for family in FAMILIES for operator in family.operators]


def shown(value):
    if isinstance(value, list):
        return [shown(item) for item in value]
    return None if value is None else Tensor.of(value)


def namespace(operator):
    """What an example may use. `op` is at the definition's last version."""
    opset = support.NEWEST if operator.domain else max(operator.versions[-1], 7)
    if operator.removed:
        opset = min(opset, operator.removed - 1)
    return {
        **{name: dtype for name, dtype in dtypes.BY_NAME.items() if name != "bool"},
        "op": eager(opset),
        "run": lambda text, /, **feeds: shown(support.run(text, opset, **feeds)),
        "np": np,
        "array": np.array,
        "zeros": lambda shape: np.zeros(shape, np.float32),
        "ones": lambda shape: np.ones(shape, np.float32),
        "inf": math.inf,
        "nan": math.nan,
    }


@pytest.mark.parametrize("operator", DEFINITIONS, ids=lambda o: f"{o.name}-{o.versions[-1]}")
def test_example(operator):
    text = operator.meaning.__doc__ or ""
    test = doctest.DocTestParser().get_doctest(text, namespace(operator), operator.name, None, 0)
    assert any(operator.name in example.source for example in test.examples), "no example"
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(test, out=report.append).failed, "".join(report)

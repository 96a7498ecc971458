"""Every definition has an example in its docstring, and the example is right."""

import pytest

from refgraph import notation
from tests import doctests
from tests.support import FAMILIES

DEFINITIONS = [operator for family in FAMILIES for operator in family.operators]


def last_opset(operator):
    opset = operator.versions[-1] if operator.domain else max(operator.versions[-1], 7)
    return min(opset, operator.removed - 1) if operator.removed else opset


@pytest.mark.parametrize("operator", DEFINITIONS, ids=lambda o: f"{o.name}-{o.versions[-1]}")
def test_example(operator):
    names = notation.names(last_opset(operator), operator.domain)
    examples = doctests.check(operator.meaning.__doc__ or "", operator.name, names=names)
    assert any(operator.name in example.source for example in examples), "no example"

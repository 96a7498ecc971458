"""Each constraint's number is in a test that breaks it and in the message that results."""

import importlib
import pkgutil

import pytest

from refgraph import GraphError, RunError
from tests.operators import breaks
from tests.support import FAMILIES

BREAKS = {
    label: case
    for module in pkgutil.iter_modules(breaks.__path__)
    for label, case in importlib.import_module(f"{breaks.__name__}.{module.name}").BREAKS.items()
}
RULES = {
    operator.label(rule): rule
    for family in FAMILIES
    for operator in family.operators
    for rule in operator.rules
}


@pytest.mark.parametrize("label", BREAKS)
def test_a_broken_constraint_is_named(label):
    with pytest.raises((GraphError, RunError)) as caught:
        BREAKS[label]()
    assert caught.value.rule == label
    assert f"[{label}: {RULES[label].text}]" in str(caught.value)


def test_no_constraint_and_no_case_is_an_orphan():
    assert set(BREAKS) == set(RULES)

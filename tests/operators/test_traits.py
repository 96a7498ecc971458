"""Traits are what they claim to be."""

import numpy as np
import pytest

from refgraph.semantics import table
from tests.support import apply


def having(trait):
    operators = table.STANDARD.operators.items()
    return {name for name, versions in operators if all(map(trait, versions.values()))}


def test_which_operators_commute():
    assert having(lambda x: x.commutative) == {"Add", "Mul", "And", "Or", "Xor", "Equal"}


@pytest.mark.parametrize("name", sorted(having(lambda x: x.commutative)))
def test_a_commutative_operator_commutes(name):
    dtype = bool if name in ("And", "Or", "Xor") else np.int32
    a, b = np.array([0, 0, 2, 3], dtype), np.array([0, 5, 0, 3], dtype)
    np.testing.assert_array_equal(apply(name, a, b), apply(name, b, a))


def test_which_results_are_sized_by_values():
    assert having(lambda x: x.sized_by_values) == {
        *("Compress", "NonMaxSuppression", "NonZero", "Unique"),
        *("ImageDecoder", "StringNormalizer", "StringSplit"),
    }


def test_a_qualified_name_is_split_at_its_domain():
    assert table.split("com.microsoft.Gelu") == ("com.microsoft", "Gelu")
    assert table.split("refgraph.add.Tensor") == ("refgraph", "add.Tensor")
    assert table.split("Retype") == ("", "Retype")

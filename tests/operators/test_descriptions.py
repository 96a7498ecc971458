"""Every parameter is described, and every result has a shape, which its examples bear out."""

import re
import sys
from dataclasses import replace

import pytest

from refgraph import notation
from refgraph.check.case import Settings
from refgraph.fuzz.conformance import vectors
from refgraph.interpreter.evaluate import Interpreter
from refgraph.ir import Tensor
from refgraph.semantics import listings, table
from refgraph.semantics.descriptions import KINDS, describe, names_in, parameters, parse
from spec.generate_operators import pages
from tests import doctests
from tests.documents.pages import ROOT
from tests.operators import formulas
from tests.operators.test_examples import DEFINITIONS, last_opset


def faults(operator):
    description, outputs = describe(operator), operator.signature.outputs
    own, names = parse(operator.meaning.__doc__), parameters(operator)
    # One function may serve several definitions, each with some of its parameters.
    shared = [x for x in DEFINITIONS if x.meaning.__doc__ == operator.meaning.__doc__]
    existing = {"...", *(name for one in shared for name in parameters(one))}
    yield from (f"{x} has no description" for x in names if x not in description.takes)
    yield from (f"{x} has no text" for x, entry in description.takes.items() if not entry.text)
    yield from (f"{x} is no parameter" for x in own.takes if x not in existing)
    count = len(description.gives)
    if count != len(outputs) and not (count and outputs[-1].variadic):
        yield f"{count} shapes are given for {len(outputs)} results"
    known = {*names, *description.where, *formulas.FUNCTIONS, *formulas.BUILTINS}
    known.update(x for entry in description.takes.values() for x in names_in(entry.formula))
    for entry in (*description.gives, *description.where.values()):
        if entry.formula not in KINDS:
            yield from (f"{x} is not defined" for x in names_in(entry.formula) if x not in known)


def test_each_parameter_and_each_result_is_described():
    found = {(x.qualified_name, x.versions): list(faults(x)) for x in DEFINITIONS}
    assert {key: faults for key, faults in found.items() if faults} == {}


def test_a_shared_description_names_parameters_that_exist():
    users = {}
    for operator in DEFINITIONS:
        module = operator.meaning.__module__
        for name in (module, module.rpartition(".")[0]):
            users.setdefault(name, set()).update(parameters(operator))
    unused = {x: parse(sys.modules[x].__doc__).takes.keys() - used for x, used in users.items()}
    assert {module: names for module, names in unused.items() if names} == {}


@pytest.mark.parametrize(
    ("lists", "fault"),
    [
        ("Gives:\n    x.shape", "x has no description"),
        ("Takes:\n    x, y: Numbers.\nGives:\n    x.shape", "y is no parameter"),
        ("Takes:\n    x: Numbers.", "0 shapes are given for 1 results"),
        ("Takes:\n    x [n]: Numbers.\nGives:\n    [n, m]", "m is not defined"),
    ],
)
def test_a_gap_in_a_description_is_found(lists, fault, monkeypatch):
    def meaning(x):
        return x

    meaning.__doc__ = f"Text.\n\n{lists}\n\n>>> op.Relu(1)"
    relu = table.lookup("", "Relu", 21)
    operator = replace(relu, signature=replace(relu.signature, meaning=meaning))
    monkeypatch.setattr(sys.modules[__name__], "DEFINITIONS", [operator])
    assert list(faults(operator)) == [fault]


@pytest.fixture
def compared(monkeypatch):
    """For each operator that runs, even as a step of a composite: how its formulas fared."""
    apply, defined, outcomes = Interpreter.apply, set(DEFINITIONS), {}

    def checked(self, operator, operands, attributes):
        results = apply(self, operator, operands, attributes)
        key = operator.qualified_name, operator.versions
        try:
            if operator in defined and formulas.check(operator, operands, attributes, results):
                outcomes.setdefault(key, None)
        except Exception as error:
            outcomes[key] = repr(error)
        return results

    monkeypatch.setattr(Interpreter, "apply", checked)
    return outcomes


def test_the_shapes_are_those_of_the_examples(compared):
    for operator in DEFINITIONS:
        names = notation.names(last_opset(operator), operator.domain)
        doctests.check(operator.meaning.__doc__, operator.name, names=names)
    assert {key: error for key, error in compared.items() if error} == {}
    assert len(compared) > 0.9 * len(DEFINITIONS)


@pytest.mark.long
def test_the_shapes_are_those_of_the_conformance_vectors(compared):
    for path in (ROOT / "conformance/vectors").rglob("*.jsonl"):
        for vector in vectors.read(path):
            vector.case.run(Settings())
    assert {key: error for key, error in compared.items() if error} == {}
    assert len(compared) > 200


def test_a_wrong_shape_is_found():
    x, transpose = Tensor.of(notation.names()["zeros"]((2, 3))), table.lookup("", "Transpose", 21)
    assert formulas.check(transpose, [x], {"perm": (0, 1)}, [x]) == 1
    with pytest.raises(AssertionError, match=r"gives \[3, 2\]"):
        formulas.check(transpose, [x], {"perm": None}, [x])


def test_the_pages_explain_their_functions_and_link_their_helpers():
    texts = pages()
    index = texts.pop("README.md")
    assert [name for name in formulas.FUNCTIONS if f"`{name}`" not in index] == []
    examples = re.findall(r"`(\w+\(.*?\))` is `(.*?)`", index)
    assert examples
    for call, shape in examples:
        assert list(eval(call, dict(formulas.FUNCTIONS))) == eval(shape), call
    for name, page in texts.items():
        shown = re.findall(r"^### `(.*)`$", page, re.MULTILINE)
        assert sorted(shown) == sorted(set(re.findall(r"\[`([\w.]+)`\]\(#", page))), name


def test_helpers_are_found_through_modules_tables_and_other_helpers():
    def titles(name):
        meaning = listings.meaning(table.lookup("", name, 21))
        return {one.title for one in listings.helpers([meaning])}

    assert titles("Softmax") == {"softmax._below_top", "softmax._beside_infinity"}
    assert {"convolution.convolve", "windows.sliding", "windows.Axis"} <= titles("Conv")
    assert {"padding._SOURCES", "padding._reflected"} <= titles("Pad")
    assert titles("Relu") == {"clip_and_round.extreme"}

"""Every value of every attribute comes up early, on data that tells it from its neighbours."""

import ast
import inspect
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from refgraph import RefgraphError
from refgraph.check.case import Case, Settings
from refgraph.fuzz import DOMAINS, FEATURES, OPERATORS, Options, case, versions
from refgraph.fuzz.generator import coverage_targets
from refgraph.fuzz.generator.constraints import constraints_for, signature_of
from refgraph.fuzz.generator.details import Detail, are_alike, details_of, has, neighbours
from refgraph.fuzz.generator.enumerations import values_of
from refgraph.fuzz.generator.sources import Seeded

ONE_STEP = Options(1, FEATURES - {"buffers"}, [*OPERATORS, *DOMAINS])
FREE_TEXT = {"default_string", "delimiter", "equation", "locale", "pattern", "value_string"}
ALIKE = {
    ("TensorScatter", Detail("mode", "linear")),  # where it is valid, it is the circular one
    ("com.microsoft.GroupQueryAttention", Detail("query_seqlens")),  # padding has no set result
}


def words_of_attributes():
    for op in sorted(ONE_STEP.operators):
        for opset in versions(op):
            for name, attribute in signature_of(op, opset).attributes.items():
                if attribute.kind == "string" and name not in FREE_TEXT:
                    yield op, opset, name


def test_each_attribute_that_is_a_word_has_its_values_listed():
    missing = {(op, x) for op, opset, x in words_of_attributes() if not values_of(op, x, opset)}
    assert missing == {("com.microsoft.QMoE", "quant_type")}  # which has one value


@cache
def literals_in(file):
    nodes = ast.walk(ast.parse(Path(file).read_text()))
    texts = (node.value for node in nodes if isinstance(node, ast.Constant))
    return {text for text in texts if isinstance(text, str) and text.isidentifier()}


def results(one, node=None, other=None):
    """None if the graph is not valid with the other node in place of the one."""
    nodes = tuple(other if x is node else x for x in one.program.main.nodes)
    with suppress(RefgraphError), warnings.catch_warnings(action="ignore"):
        return one.with_main(nodes=nodes).run(Settings())
    return None


@pytest.mark.long
def test_no_word_that_a_definition_accepts_is_left_out():
    left_out = set()
    for op, name in {(op, name) for op, _, name in words_of_attributes()}:
        opset = versions(op)[-1]
        one = Case(*case(0, Options(1, (), {op}, opsets={opset})))
        node, listed = one.program.main.nodes[-1], values_of(op, name, opset)

        def is_valid(word, one=one, node=node, name=name):
            return results(one, node, replace(node, attributes={**node.attributes, name: word}))

        if listed and not is_valid("no_such_word"):
            words = literals_in(inspect.getsourcefile(signature_of(op, opset).meaning))
            ever = {word for n in versions(op) for key, word in details_of(op, n) if key == name}
            left_out |= {(op, name, word) for word in words - ever - {*listed} if is_valid(word)}
    # The two share their activations here, but onnxruntime has only some for each.
    assert {op for op, _, _ in left_out} <= {"com.microsoft.FusedConv", "com.microsoft.FusedGemm"}


def matters(one, op, detail):
    """How many of its neighbours give another result, and how many it has."""
    node = next((x for x in one.program.main.nodes[::-1] if x.qualified_op == op), None)
    if node is None or not has(node, detail):
        return 0, 1
    own = results(one)
    others = [results(one, node, x) for x in neighbours(node, detail.name, one.program.opsets[""])]
    return sum(other is None or not are_alike(own, other) for other in others), len(others)


@pytest.mark.long
def test_each_detail_matters_within_a_few_turns():
    constraints, operators = constraints_for(ONE_STEP), ONE_STEP.operators
    wanted = {(op, x) for op in operators for n in versions(op) for x in details_of(op, n)} - ALIKE
    turn = len(coverage_targets._targets(constraints.others))
    wholly, partly, left = set(), set(), []
    for seed in range(4 * turn):
        target, _ = coverage_targets.draw_target(Seeded(seed), constraints)
        if target and (key := (target.needs[0], target.detail)) in wanted and key not in wholly:
            differ, count = matters(Case(*case(seed, ONE_STEP)), *key)
            wholly.update([key] * (differ == count))
            partly.update([key] * (differ > 0 or not count))
        left += [len(wanted - wholly)] * (seed % turn == turn - 1)
    assert turn < 2000 and len(wanted) > 900
    assert left[0] <= 12 and left[-1] <= 5, (left, wanted - wholly)
    assert not wanted - partly

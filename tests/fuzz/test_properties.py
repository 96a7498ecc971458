"""The specification's laws on generated programs."""

from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from refgraph.fuzz import FEATURES, Options, case, properties, uses
from refgraph.passes import fold_constants, inline_calls
from tests import support


@cache
def cases():
    """Half are rich in the calls, regions and buffers that the laws are about."""
    common = {"Add", "Sub", "LeakyRelu", "Less", "Identity", "Slice", "If", "Loop", "Scan"}
    wide = Options(features=FEATURES - {"random"})
    nested = Options(
        operators=common, features={"buffers", "calls", "control_flow", "reused_names"}
    )
    return [case(seed, options) for seed in range(90) for options in (wide, nested)]


@pytest.mark.parametrize(
    "law",
    [
        properties.folding_changes_nothing,
        properties.a_call_equals_its_inlined_body,
        properties.every_legal_order_agrees,
        properties.the_portable_export_agrees,
        properties.saving_changes_nothing,
        properties.inferred_types_hold,
        properties.a_constant_equals_the_value_fed,
        properties.specialising_changes_nothing,
        properties.an_engine_conforms,
    ],
)
@pytest.mark.parametrize(
    "part", [slice(20), pytest.param(slice(20, None), marks=pytest.mark.long)], ids=["few", "rest"]
)
def test_law(law, part):
    for program, feeds in cases()[part]:
        law(program, feeds)


def traits(program):
    calling = [node for f in program.functions.values() for node in f.body.walk()]
    regions = [region for node in program.walk() for region in node.regions.values()]
    return {
        **dict.fromkeys(uses(program).features, True),
        "nested calls": any(node.callee in program.functions for node in calling),
        "effects in a call": any(node.op.startswith("Buffer") for node in calling),
        "effects in a region": any(n.op.startswith("Buffer") for r in regions for n in r.nodes),
        "something to fold": len([*fold_constants(program).walk()]) < len([*program.walk()]),
    }


def test_the_laws_have_something_to_bite_on():
    seen = Counter()
    for program, _ in cases():
        seen.update({name: bool(present) for name, present in traits(program).items()})
    wanted = seen.keys() - {"containers", "devices", "zero_dims"}
    assert wanted >= {"calls", "control_flow", "buffers", "symbolic_dims", "defaults"}
    assert min(seen[name] for name in wanted) >= 3, seen


def forgetting_defaults(program):
    """A folder that takes an input's default for a constant."""
    main = program.main
    inputs = [port for port in main.inputs if port.name not in main.constants]
    folded = fold_constants(replace(program, main=replace(main, inputs=tuple(inputs))))
    constants = {**main.constants, **folded.main.constants}
    return replace(folded, main=replace(folded.main, inputs=main.inputs, constants=constants))


def ignoring_attributes(program):
    """An inliner that always uses a function's default attributes."""
    nodes = tuple(replace(node, attributes={}) for node in program.main.nodes)
    return inline_calls(replace(program, main=replace(program.main, nodes=nodes)))


@pytest.mark.parametrize(
    ("law", "name", "faulty", "text"),
    [
        (
            properties.folding_changes_nothing,
            "fold_constants",
            forgetting_defaults,
            "g (float[1] x) => (float[1] y) <float[1] x = {1}> { y = Neg(x) }",
        ),
        (
            properties.a_call_equals_its_inlined_body,
            "inline_calls",
            ignoring_attributes,
            """g (float[1] x) => (float[1] y) { y = local.f<k = 3.0>(x) }
            <local> f <k: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @k>(a) }""",
        ),
    ],
)
def test_a_law_catches_a_faulty_pass(law, name, faulty, text, monkeypatch):
    pair = support.program(text), {"x": np.array([-2], np.float32)}
    law(*pair)
    monkeypatch.setattr(properties, name, faulty)
    with pytest.raises(AssertionError, match="result 0"):
        law(*pair)

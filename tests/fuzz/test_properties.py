"""The specification's laws on generated programs, and the generator itself."""

from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from refgraph.fuzz import FEATURES, graphs, inputs_for, properties
from refgraph.interpreter.sampled import Shuffled
from refgraph.ir import Buffer, Tensor, dims
from refgraph.onnx import to_portable
from refgraph.passes import fold_constants, inline_calls
from refgraph.semantics.verify import verify
from tests import support

CASES = graphs().flatmap(lambda program: st.tuples(st.just(program), inputs_for(program)))


@pytest.mark.parametrize(
    "law",
    [
        properties.folding_changes_nothing,
        properties.a_call_equals_its_inlined_body,
        properties.every_legal_order_agrees,
        properties.the_portable_export_agrees,
        properties.saving_changes_nothing,
        properties.inferred_types_hold,
        properties.an_engine_conforms,
    ],
)
@settings(max_examples=120)
@given(case=CASES)
def test_law(law, case):
    law(*case)


@settings(max_examples=100)
@given(graphs())
def test_the_portable_export_is_valid_onnx(program):
    onnx.checker.check_model(to_portable(program), full_check=True)


def traits(program):
    ops = {node.op for node in program.walk()}
    inputs = program.main.inputs
    main = verify(program).block
    effects = [step for step in main.steps if step.node.op.startswith("Buffer")]
    reordered = [step for step in Shuffled(1).order(main) if step in effects]
    calling = [node for f in program.functions.values() for node in f.body.walk()]
    return {
        "calls": program.functions,
        "control_flow": ops & {"If", "Loop"},
        "buffers": "BufferLoad" in ops or any(isinstance(p.type, Buffer) for p in inputs),
        "symbolic_dims": any(dims.symbols_in(d) for p in inputs for d in p.type.shape),
        "defaults": any(port.name in program.main.constants for port in inputs),
        "nested calls": any(node.domain == "local" for node in calling),
        "stores in a call": any("Store" in node.op for node in calling),
        "several orders of effects": reordered != effects,
        "something to fold": len([*fold_constants(program).walk()]) < len([*program.walk()]),
    }


def test_the_laws_have_something_to_bite_on():
    seen = Counter()

    @settings(max_examples=120)
    @given(graphs())
    def survey(program):
        seen.update({name: bool(present) for name, present in traits(program).items()})

    survey()
    assert min(seen.values()) >= 6, seen


@pytest.mark.parametrize("feature", ["buffers", "calls", "control_flow", "defaults"])
@settings(max_examples=15)
@given(data=st.data())
def test_a_feature_can_be_left_out(feature, data):
    assert not traits(data.draw(graphs(features=FEATURES - {feature})))[feature]


@pytest.mark.parametrize("options", [{"features": ["loops"]}, {"max_steps": 0}])
def test_bad_options_are_refused(options):
    with pytest.raises(InvalidArgument, match=next(iter(options))):
        graphs(**options)


def test_a_failure_shrinks_to_a_small_graph():
    def has_matmul(program):
        return any(node.op == "MatMul" for node in program.walk())

    quick = settings(max_examples=300, phases=[Phase.generate, Phase.shrink])
    assert len([*find(graphs(max_steps=4, features=()), has_matmul, settings=quick).walk()]) <= 3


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
    case = support.program(text), {"x": np.array([-2], np.float32)}
    law(*case)
    monkeypatch.setattr(properties, name, faulty)
    with pytest.raises(AssertionError, match="result 0"):
        law(*case)


@given(st.data())
def test_inputs_have_their_declared_types(data):
    program = support.program("""g (bfloat16[n,2] a, string[n] b, seq(int8[?]) c,
        optional(bool[1]) d) => (string[n] b) {}""")
    feeds = data.draw(inputs_for(program))
    assert str(Tensor.of(feeds["a"])) == f"bfloat16[{len(feeds['b'])}, 2]"
    assert all(isinstance(word, str) for word in feeds["b"])
    assert all(item.dtype == np.int8 for item in feeds["c"])
    assert feeds["d"] is None or feeds["d"].shape == (1,)

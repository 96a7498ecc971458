"""onnxruntime's results for its own operators conform to our definitions of them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import refgraph
from refgraph import fuzz
from refgraph.fuzz.generator import scope
from refgraph.ir import Tensor, dtypes
from refgraph.onnx import from_proto
from refgraph.oracle import judge
from refgraph.passes import optimize, upgrade_opset
from refgraph.semantics import costs, typesets
from refgraph.semantics.domains.microsoft import block_weights
from refgraph.semantics.rules import RuleViolation
from refgraph.semantics.table import DOMAINS, lookup
from tests import support
from tests.operators.microsoft_cases import (
    ATTENTION,
    BNB4,
    CASES,
    MIXTURE,
    MULTI_HEAD,
    TABLES,
    grouped,
    ints,
    lstm,
    nbits,
    reals,
)

OPERATORS = DOMAINS["com.microsoft"].operators
FIRST = list({case.op: case for case in reversed(CASES)}.values())

FAULTED = ["Attention", "GroupQueryAttention", "MatMulNBits", "QGemm", "QLinearAdd", "FusedConv"]
REPACKED = [
    "MatMulNBits",
    "QGemm",
    "DynamicQuantizeMatMul",
    "DynamicQuantizeLSTM",
    "QMoE",
    "QAttention",
]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.op)


def sampled(cases):
    """The default suite takes each operator's first case, and every fourth of all."""
    quick = {*map(id, FIRST), *map(id, cases[::4])}
    return each([pytest.param(x, marks=() if id(x) in quick else pytest.mark.long) for x in cases])


def reference(case):
    model, feeds = case.model()
    return refgraph.compile(model).run(feeds)


def test_every_operator_has_a_case():
    assert set(OPERATORS) <= {x.op for x in CASES}


def test_no_signature_allows_what_onnxruntime_s_schema_does_not():
    schemas = {x.name: x for x in get_all_operator_schema() if x.domain == "com.microsoft"}
    for name, versions in OPERATORS.items():
        ours, theirs = versions[1].signature, schemas[name]
        assert set(ours.attributes) == set(theirs.attributes), name
        legal = {x.type_param_str: x.allowed_type_strs for x in theirs.type_constraints}
        for slot, formal in zip(ours.inputs, theirs.inputs, strict=False):
            allowed = (
                ours.types[slot.type][1] if slot.type in ours.types else typesets.of(slot.type)
            )
            codes = (onnx.TensorProto.DataType.Name(dtypes.TABLE[x].code) for x in allowed)
            spelt = {f"tensor({code.lower()})" for code in codes}
            assert spelt <= set(legal.get(formal.typeStr, [formal.typeStr])), (name, slot.name)


@pytest.mark.parametrize("name", OPERATORS)
def test_a_recipe_is_right_by_construction(name, monkeypatch):
    monkeypatch.setattr(scope, "Invalid", AssertionError)
    monkeypatch.setattr("refgraph.fuzz.generator.coverage_targets.details_of", lambda *_: ())
    assert name in DOMAINS["com.microsoft"].recipes
    for seed in range(3):
        program, _ = fuzz.case(seed, fuzz.Options(1, (), {f"com.microsoft.{name}"}))
        assert [node.op for node in program.walk()] == [name]


@pytest.mark.parametrize(
    ("case", "due"),
    [
        (nbits(), 2 * 6 * 40 * 5),
        (ATTENTION, 2 * 6 * 6 * 24 + 2 * (2 * 6 * 3 * 8)),
        (MULTI_HEAD, 2 * (2 * 6 * 5 * 8)),
        (grouped(3, [5], 2), 2 * (2 * 3 * 5 * 64)),
        (MIXTURE, 6 * 2 * 2 * (2 * 8 * 6)),
    ],
    ids=lambda x: getattr(x, "op", ""),
)
def test_the_cost_counts_the_products(case, due):
    operator = lookup("com.microsoft", case.op, 1)
    given = {k: x for k, x in case.options.items() if k != "outputs"}
    operands, results = (
        [None if x is None else Tensor.of(x) for x in xs] for xs in (case.inputs, reference(case))
    )
    assert costs.flops(operator, operands, operator.signature.bind(given, 1, 1), results) == due


@sampled(CASES)
def test_onnxruntime_conforms(case):
    model, feeds = case.model()
    judgement = judge(from_proto(model), feeds, support.onnxruntime_run(model, feeds))
    assert judgement.verdict == "conforms", judgement


@sampled([case for case in CASES if case.op in REPACKED])
def test_onnxruntime_conforms_with_constant_weights(case):
    model, feeds = case.model(constant=True)
    judgement = judge(from_proto(model), feeds, support.onnxruntime_run(model, feeds))
    assert judgement.verdict == "conforms", judgement


@sampled(FIRST + CASES[::5])
def test_symbolic_sizes_verify_and_the_fast_engine_conforms(case):
    model, feeds = case.model()
    for port in model.graph.input:
        for axis, dim in enumerate(port.type.tensor_type.shape.dim):
            dim.dim_param = f"{port.name}_{axis}"
    compiled = refgraph.compile(model, "cpu")
    results = compiled.run(feeds)
    for port, result in zip(compiled.outputs, results, strict=True):
        assert (port.type.dtype, port.type.rank) == (result.dtype, result.ndim)
    assert judge(from_proto(model), feeds, results).verdict == "conforms"


@pytest.mark.long
@each([case for case in FIRST if case.op in FAULTED])
def test_a_small_fault_is_a_violation(case):
    model, feeds = case.model()
    first, *others = support.onnxruntime_run(model, feeds)
    place = np.abs(first.astype(float)).argmax()
    first.flat[place] = (
        first.flat[place] * 0.98 if first.dtype.kind == "f" else first.flat[place] ^ 2
    )
    assert judge(from_proto(model), feeds, [first, *others]).verdict == "violation"


def test_a_padded_chunk_agrees_with_onnxruntime_where_it_is_defined():
    case = grouped(3, [5, 3], 8).changed(TABLES | {16: ints([3, 1])}, do_rotary=1)
    model, feeds = case.model()
    theirs, ours = support.onnxruntime_run(model, feeds), reference(case)
    assert judge(from_proto(model), feeds, theirs).verdict == "inconclusive"
    for sample, new in enumerate([3, 1]):
        np.testing.assert_allclose(ours[0][sample, :new], theirs[0][sample, :new], atol=1e-4)
    np.testing.assert_allclose(ours[1:], theirs[1:], atol=1e-5)


def test_int8_activations_are_legal_only_where_they_are_declared():
    exact = nbits(4, 64, 32)
    declared, feeds = exact.changed(accuracy_level=4).model(constant=True)
    coarse = support.onnxruntime_run(declared, feeds)
    if np.allclose(coarse, reference(exact), atol=1e-5):
        pytest.skip("onnxruntime has no int8 kernel for this processor")
    assert judge(from_proto(declared), feeds, coarse).verdict == "conforms"
    assert judge(from_proto(exact.model(constant=True)[0]), feeds, coarse).verdict == "violation"


@pytest.mark.parametrize("threads", [2, 3])
def test_an_lstm_conforms_on_any_number_of_threads(threads):
    model, feeds = lstm(1).changed({0: reals(3, 5, 5)}).model()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    results = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    assert judge(from_proto(model), feeds, results).verdict == "conforms"


def test_g_idx_picks_the_zero_point_too():
    """onnxruntime 1.32 takes the default zero point here, so the values are worked by hand."""
    stored = np.full((1, 2, 8), 0x99, np.uint8), [[1.0, 10.0]], np.uint8([[0x21]])
    case = nbits().changed(
        enumerate([np.eye(32, dtype="f"), *stored, ints([1, 0] * 16)]), K=32, N=1
    )
    assert reference(case)[0].ravel().tolist() == [70, 8] * 16


def test_bnb4_without_the_transpose_has_the_same_weights():
    """onnxruntime 1.32 ignores `transB` on a CPU, so its weights are read off the other form."""
    (weights,) = support.onnxruntime_run(*BNB4.changed({0: np.eye(24, dtype="f")}).model())
    a = reals(3, 5)
    np.testing.assert_allclose(
        reference(BNB4.changed({0: a}, transB=0))[0], a @ weights.T, atol=1e-6
    )


def test_weights_are_decoded_in_parts_to_the_same_result(monkeypatch):
    case = nbits()
    whole = reference(case)
    monkeypatch.setattr(block_weights, "_WEIGHTS_AT_ONCE", 80)
    np.testing.assert_allclose(reference(case), whole, rtol=1e-6)


def test_the_optimiser_reads_unofficial_operators_and_writes_none():
    text = """g (float[2, 4] x, float[4] s) => (y) {
      t = LayerNormalization(x, s)  y = SimplifiedLayerNormalization(t, s) }"""
    old, feeds = support.program(text, 11), {"x": reals(2, 4), "s": reals(4)}
    for new in (optimize(old).program, upgrade_opset(old, 16)):
        assert judge(old, feeds, refgraph.compile(new).run(feeds)).verdict == "conforms"
    with pytest.raises(RuleViolation, match="from opset 17"):
        lookup("", "LayerNormalization", 11)

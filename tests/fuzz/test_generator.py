"""The seeded generator: that its graphs are valid, and that they cover what the manual claims."""

import pickle
from collections import Counter
from functools import cache
from itertools import takewhile

import numpy as np
import onnx
import pytest

from benchmarks.false_alarms import orders_of_effects
from refgraph import InputError
from refgraph.check.case import Case, Settings
from refgraph.fuzz import FEATURES, OPERATORS, Options, case, uses, versions
from refgraph.fuzz.generator import scope
from refgraph.fuzz.generator.constraints import constraints_for, is_control_flow, signature_of
from refgraph.fuzz.generator.coverage_targets import draw_target
from refgraph.fuzz.generator.motifs import MOTIFS
from refgraph.fuzz.generator.sources import Seeded
from refgraph.interpreter.feeds import release
from refgraph.ir import dtypes
from refgraph.ir.graphs import AttributeRef
from refgraph.onnx import to_portable, to_proto
from refgraph.semantics import table
from tests import support

SEEDS = 1_300
"""A little more than one turn of the targets."""


@cache
def cases():
    return [Case(*case(seed)) for seed in range(SEEDS)]


@cache
def used():
    return [uses(one.program, one.main) for one in cases()]


def standard_nodes():
    return (node for one in cases() for node in one.program.walk() if not node.domain)


def later_turns(is_wanted):
    """A target's own try can fail by chance. These are the next cases that aim at such a one."""
    constraints = constraints_for(Options())
    for seed in range(SEEDS, 8 * SEEDS):
        target, _ = draw_target(Seeded(seed), constraints)
        if target and is_wanted(target):
            yield case(seed)[0]


@pytest.mark.long
def test_portable_exports_pass_onnxs_checker():
    for one in cases():
        onnx.checker.check_model(to_portable(one.program), full_check=True)


def test_every_standard_operator_but_one_comes_up():
    assert table.STANDARD.operators.keys() - OPERATORS == {"ImageDecoder"}
    assert {op for one in used() for op in one.operators} == OPERATORS


def test_every_other_attribute_comes_up_where_its_operator_is_asked_for():
    seen = {(node.op, name) for node in standard_nodes() for name in node.attributes}
    for op in sorted(OPERATORS):
        for opset in versions(op):
            signature, options = signature_of(op, opset), Options(1, (), {op}, opsets={opset})
            wanted = {(op, name) for name in signature.attributes if signature.has(name, opset)}
            for seed in takewhile(lambda _, wanted=wanted: wanted - seen, range(200)):
                nodes = case(seed, options)[0].walk()
                seen.update((node.op, name) for node in nodes for name in node.attributes)
            assert not wanted - seen


def test_every_feature_comes_up():
    seen = {feature for one in used() for feature in one.features}
    assert seen == FEATURES - {"motifs", "boundary_values"}
    assert {one.opset for one in used()} == set(range(7, 30))


def test_every_motif_and_mutation_comes_up():
    notes = [one.program.metadata.get("motifs", "") for one in cases()]
    pairs = [tuple(entry.split(":")) for note in notes if note for entry in note.split(", ")]
    missed = MOTIFS.keys() - {motif for motif, _ in pairs}
    later = [one.metadata.get("motifs", "") for one in later_turns(lambda x: x.motif in missed)]
    assert len(missed) <= 1 and all(f"{motif}:" in " ".join(later) for motif in missed)
    assert {how for _, how in pairs} == {
        *("whole", "attribute", "constant", "rank", "dtype", "reader"),
        *("fed", "operator", "order", "stranger", "boundary"),
    }


def test_loops_come_in_every_mode():
    loops = [node for node in standard_nodes() if node.op == "Loop"]
    assert {tuple(map(bool, node.inputs[:2])) for node in loops} == {
        (True, True),
        (True, False),
        (False, True),
    }
    assert any(len(node.outputs) > len(node.inputs) - 2 for node in loops)


def test_functions_come_in_every_form():
    forms = Counter()
    for program in (one.program for one in cases()):
        calls = Counter(node.callee for node in program.walk() if node.callee in program.functions)
        for identity, function in program.functions.items():
            nodes = list(function.body.walk())
            values = [value for node in nodes for value in node.attributes.values()]
            forms["nested"] += any(node.callee in program.functions for node in nodes)
            forms["called twice"] += calls[identity] > 1
            forms["references"] += any(isinstance(value, AttributeRef) for value in values)
            forms["defaults"] += any(x is not None for x in function.attributes.values())
            forms["named like an operator"] += identity.name in OPERATORS
    assert min(forms.values()) >= 10, forms


def test_values_are_mostly_moderate_with_a_share_at_the_boundaries():
    graphs = Counter()
    for one in cases():
        held = [*one.feeds.values(), *one.program.main.constants.values()]
        arrays = [x for x in held if isinstance(x, np.ndarray)]
        floats = [x.astype(np.float64) for x in arrays if dtypes.is_float(x.dtype)]
        sizes = [abs(x.astype(np.float64)) for x in arrays if x.dtype == np.int64]
        graphs["not finite"] += any(not np.isfinite(x).all() for x in floats)
        graphs["past 2^53"] += any(((x > 2**52) & (x < 2**60)).any() for x in sizes)
        graphs["long axis"] += any(max(x.shape, default=0) > 16 for x in arrays)
    assert all(0.03 < count / SEEDS < 0.35 for count in graphs.values()), graphs


def test_sizes_reach_the_edges_of_tiles_and_a_typical_graph_stays_small():
    sums, channels, elements = set(), set(), []
    for one in cases():
        given = {name: getattr(x, "shape", None) or () for name, x in one.given.items()}
        elements.append(sum(np.prod(shape) for shape in given.values()))
        for node in (node for node in one.program.main.nodes if node.inputs):
            shape = given.get(node.inputs[0], ())
            sums.update(shape[-1:] if node.op in ("MatMul", "ReduceSum", "Softmax") else ())
            channels.update(shape[1:2] if node.op == "Conv" else ())
    for edge in (8, 16, 64, 128):
        assert sums & {edge - 1, edge, edge + 1}
    assert max(sums) > 1000
    assert channels >= {8, 16, 17, 32} and max(channels) >= 64
    assert np.median(elements) < 300


@pytest.mark.long
def test_nothing_is_undefined_and_nearly_all_graphs_get_a_verdict():
    verdicts = Counter()
    for one in cases()[::3]:
        flat = one.lowered()
        judgement = flat.trial(Settings()).judge([release(x) for x in flat.run(Settings())])
        verdicts.update({judgement.verdict: 1, "undefined": judgement.undefined, "all": 1})
    assert verdicts["conforms"] >= 0.95 * verdicts["all"]
    assert not verdicts["violation"]
    assert verdicts["undefined"] <= 0.01 * verdicts["all"]  # in some run that rounds otherwise


def test_effects_mostly_have_several_orders():
    orders = Counter(orders_of_effects(one.main) for one in cases())
    assert orders[2] > max(orders[1], 50)
    own = {node.op for one in cases() for node in one.program.walk() if node.domain == "refgraph"}
    assert own >= {"BufferCreate", "BufferLoad", "BufferStore", "BufferStoreSlice", "Transfer"}


@pytest.mark.parametrize("op", sorted(OPERATORS))
def test_one_operator_can_be_asked_for_at_each_version(op, monkeypatch):
    # A recipe is right by construction: it may not lean on the retry that mutations need.
    monkeypatch.setattr(scope, "Invalid", AssertionError)
    monkeypatch.setattr("refgraph.fuzz.generator.coverage_targets.details_of", lambda *_: ())
    brings_others = is_control_flow(op) or "Sequence" in op or "Optional" in op
    for opset in versions(op):
        options = Options(operators={op}, opsets={opset}, max_steps=1, features=())
        program, _ = case(opset, options)
        assert (op, opset) in uses(program).pairs
        assert brings_others or len(program.main.nodes) == 1
        onnx.checker.check_model(to_proto(program), full_check=True)


@pytest.mark.parametrize("feature", sorted(FEATURES))
def test_a_feature_can_be_left_out(feature):
    # These seeds are known to bring it.
    seeds = [seed for seed, one in enumerate(used()) if feature in one.features] or range(SEEDS)
    for seed in seeds[:25]:
        program, feeds = case(seed, Options(features=FEATURES - {feature}))
        assert feature not in uses(program).features
        if feature == "motifs":
            assert not program.metadata
        if feature == "boundary_values":
            floats = [x for x in feeds.values() if getattr(x, "dtype", None) == np.float32]
            assert all(np.isfinite(x).all() for x in floats)


def test_options_bound_what_is_generated():
    options = Options(
        operators={"Add", "Cast", "Conv", "Loop", "Identity", "MatMul", "Softmax"},
        dtypes={"float32", "int32", "bool"},
        opsets={11, 13},
        excluded={("Add", "int32"), ("Softmax", 13)},
        max_size=40,
    )
    pairs = set()
    for seed in range(120):
        one = Case(*case(seed, options))
        found = uses(one.program)
        assert found.opset in options.opsets
        assert found.dtypes <= options.dtypes
        assert max(np.size(release(x)) for x in one.run(Settings())) <= 40
        pairs |= found.pairs
    assert {op for op, _ in pairs} == options.operators
    assert pairs.isdisjoint(options.excluded)
    assert pairs >= {("MatMul", "int32"), ("Softmax", 11)}


def test_a_seed_and_options_fix_the_case():
    options = pickle.loads(pickle.dumps(Options()))
    for seed in range(20):
        program, feeds = case(seed, options)
        assert to_proto(program) == to_proto(cases()[seed].program)
        assert repr(feeds) == repr(cases()[seed].feeds)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["loops"]}, "unknown features .'loops'"),
        ({"operators": "Add"}, "operators must be a collection"),
        ({"operators": ["add"]}, "unknown operators"),
        ({"dtypes": []}, "dtypes is empty"),
        ({"opsets": [6]}, "unknown opsets"),
        ({"excluded": ["Add"]}, "excluded must hold pairs"),
        ({"max_steps": 0}, "max_steps is 0"),
        ({"operators": ["Sin"], "dtypes": ["int32"]}, "no operator can be generated"),
        ({"operators": ["Gelu", "Mish"], "opsets": [13]}, "no operator can be generated"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        case(0, Options(**options))


def test_uses_looks_into_calls_and_regions():
    found = uses(
        support.program("""g (bool c, float[n] x, int64[1] i) => (float[?] y) {
            y = If(c) <then_branch = t () => (float[?] a) { a = local.Neg(x) },
                       else_branch = e () => (float[?] a) { a = Gather(x, i) }> }
            <local> Neg (p) => (q) { q = Abs(p) }""")
    )
    assert found.operators == {"If", "Abs", "Gather"}
    assert found.dtypes == {"float32"}
    assert {("Abs", 13), ("Gather", "float32")} <= found.pairs
    assert found.features == {
        *("calls", "control_flow", "fed_parameters", "reused_names", "symbolic_dims")
    }

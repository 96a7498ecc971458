"""`ai.onnx.ml` and the preview domains, against worked values and other implementations."""

import numpy as np
import onnx
import pytest
import scipy.optimize
from onnx.reference import ReferenceEvaluator

import refgraph
from refgraph.fuzz import Options, case
from refgraph.interpreter.evaluate import Interpreter
from refgraph.ir import Node, Port, Program, Region, Tensor, dtypes
from refgraph.onnx import to_proto
from refgraph.oracle import judge
from refgraph.semantics import table
from tests.operators.classical_cases import ML, STUMPS
from tests.support import apply, assert_same, one_node, onnxruntime_run

nan = np.nan
OF_ML = [f"ai.onnx.ml.{name}" for name in table.DOMAINS["ai.onnx.ml"].operators]
PREVIEWS = [
    f"{domain}.{name}"
    for domain in ("ai.onnx.preview", "ai.onnx.preview.training")
    for name in table.DOMAINS[domain].operators
]


def generated(name, seeds):
    dtypes = {"float32", "int64", "string"}
    options = Options(1, (), {name}, dtypes, range(13, 24))
    return [case(seed, options) for seed in range(seeds)]


def departs(node):
    """Where onnxruntime departs from the text. `spec/differences-from-onnx.md` lists these."""
    given = node.attributes
    transform = given.get("post_transform", "NONE")
    if node.op == "TreeEnsemble":
        return (
            6 in given["nodes_modes"]
            or transform in (1, 2)
            or (transform in (3, 4) and given["n_targets"] == 1)
        )
    if "Regressor" in node.op:
        return transform != "NONE" and given.get("targets", given.get("n_targets", 1)) == 1
    labels = next((x for name, x in given.items() if name.startswith("classlabels")), ())
    if "Classifier" not in node.op or len(labels) > 2:
        return False
    if node.op == "TreeEnsembleClassifier":
        odd = 1 in given["class_ids"] or (transform != "NONE" and min(given["class_weights"]) >= 0)
        return odd or transform not in ("NONE", "LOGISTIC")
    return transform not in ("NONE", "LOGISTIC")


@pytest.mark.parametrize("name", OF_ML)
def test_generated_nodes_agree_with_onnxruntime(name):
    verdicts = []
    for program, feeds in generated(name, 40 if name.endswith("Ensemble") else 14):
        onnx.checker.check_model(model := to_proto(program), full_check=True)
        if departs(program.main.nodes[-1]):
            continue
        try:
            results = onnxruntime_run(model, feeds)
        except Exception as error:
            # Its Python binding takes no map from integers to strings.
            assert any(x in str(error) for x in ("implementation", "map(", "to C type int64_t"))
            continue
        verdicts.append(judge(program, feeds, results).verdict)
    assert "violation" not in verdicts and verdicts.count("conforms") >= 4


@pytest.mark.parametrize("name", PREVIEWS)
def test_generated_previews_agree_with_onnxs_evaluator(name):
    for program, feeds in generated(name, 5):
        expected = ReferenceEvaluator(to_proto(program)).run(None, feeds)
        for x, y in zip(refgraph.compile(program).run(feeds), expected, strict=True):
            np.testing.assert_allclose(x, y, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", OF_ML + PREVIEWS)
def test_the_cpu_engine_runs_them(name):
    def verdicts(engine):
        return [
            judge(program, feeds, refgraph.compile(program, engine).run(feeds)).verdict
            for program, feeds in generated(name, 4)
        ]

    # A case may prove nothing, but then it proves nothing of the reference either.
    found = verdicts("cpu")
    assert found.count("conforms") >= 3 and found == verdicts("reference")


def test_each_list_of_floats_is_marked_as_learnt():
    for family in table.DOMAINS["ai.onnx.ml"].families:
        for operator in family.operators:
            kinds = {name: x.kind for name, x in operator.signature.attributes.items()}
            floats = {name for name, kind in kinds.items() if kind == "floats"}
            assert floats - set(operator.learnt) <= {"kernel_params"}, operator.name


def stump(op, x, **changes):
    outputs = 1 + ("Classifier" in op)
    return apply(op, x, outputs=outputs, **ML, **STUMPS[op] | changes)


@pytest.mark.parametrize("tracks", [0, 1])
@pytest.mark.parametrize(
    ("mode", "truths"), [*enumerate(["110", "100", "011", "001", "010", "101", "110"])]
)
def test_each_mode_below_at_and_above_its_split_and_on_nan(mode, truths, tracks):
    (found,) = stump(
        "TreeEnsemble",
        [[-1.0], [0.0], [1.0], [nan]],
        nodes_modes=np.uint8([mode]),
        membership_values=np.float32([0, -1, nan]),
        nodes_missing_value_tracks_true=[tracks],
    )
    assert_same(found, [[0.25 if x == "1" else 0.75] for x in f"{truths}{tracks}"])


@pytest.mark.parametrize(
    ("aggregate", "expected"), [("SUM", -3.0), ("AVERAGE", -1.5), ("MIN", -2.0), ("MAX", -1.0)]
)
def test_a_target_without_votes_gets_only_its_base_value(aggregate, expected):
    lists = {f"nodes_{name}": [0, 0] for name in ("featureids", "truenodeids", "falsenodeids")}
    (found,) = stump(
        "TreeEnsembleRegressor",
        [[0.0]],
        **lists,
        nodes_treeids=[9, -4],
        nodes_nodeids=[2**40, 0],
        nodes_modes=["LEAF"] * 2,
        nodes_values=[0.0] * 2,
        target_treeids=[-4, 9],
        target_nodeids=[0, 2**40],
        target_weights=[-1.0, -2.0],
        n_targets=2,
        base_values=[0.0, 10.0],
        aggregate_function=aggregate,
    )
    assert_same(found, [[expected, 10.0]])


def test_float64_features_are_compared_exactly():
    x = np.array([[1.0], [1 + 1e-12]])
    (found,) = stump("TreeEnsembleRegressor", x, nodes_values=[1.0, 0.0, 0.0])
    assert_same(found, [[0.25], [0.75]])


@pytest.mark.parametrize(
    ("changes", "labels", "scores"),
    [
        ({}, [4, 7], [[0.75, 0.25], [0.25, 0.75]]),
        ({"class_weights": [-1.0, 0.25]}, [4, 7], [[1, -1], [-0.25, 0.25]]),
        (
            {"post_transform": "LOGISTIC", "base_values": [-0.25]},
            [4, 7],
            [[0.5, 0.5], [0.377541, 0.622459]],
        ),
        ({"class_ids": [1, 0]}, [7, 4], [[0, 0.25], [0.75, 0]]),
    ],
)
def test_two_classes(changes, labels, scores):
    found = stump("TreeEnsembleClassifier", [[-1.0], [1.0]], **changes)
    assert_same(found[0], labels)
    np.testing.assert_allclose(found[1], scores, atol=1e-6)


def test_a_threshold_is_a_choice_only_within_the_error_of_its_feature():
    given = STUMPS["TreeEnsembleRegressor"] | {"nodes_values": [float(np.float32(np.e)), 0.0, 0.0]}
    version = given.pop("version")
    nodes = (
        Node("Exp", ("x",), ("e",), opset=21),
        Node("TreeEnsembleRegressor", ("e",), ("y",), given, "ai.onnx.ml", version),
    )
    main = Region("g", (Port("x", Tensor(dtypes.FLOAT32, (8, 1))),), nodes, (Port("y"),))
    feeds = {"x": np.float32([[1], [0.999], *[[2]] * 6])}

    def verdict(*first):
        results = [np.float32([*first, *[0.75] * 6])[:, None]]
        return judge(Program(main, opsets={"": 21}), feeds, results).verdict

    assert verdict(0.25, 0.25) == verdict(0.75, 0.25) == "conforms"
    assert verdict(0.25, 0.75) == "violation"


def test_a_forest_takes_no_more_steps_for_more_rows_or_trees(monkeypatch):
    calls, apply_ = [], Interpreter.apply
    monkeypatch.setattr(Interpreter, "apply", lambda *x: calls.append(1) or apply_(*x))

    def steps(rows, trees):
        calls.clear()
        (found,) = stump("TreeEnsemble", np.ones((rows, 1), np.float32), tree_roots=[0] * trees)
        assert_same(found, [[0.75 * trees]] * rows)
        return len(calls)

    assert steps(2, 2) == steps(300, 200)


def test_the_probabilities_of_an_svm_nearly_minimise_their_disagreement():
    rho = np.array([0.5, -1.0, 2.0])
    model, feeds = one_node(
        "SVMClassifier",
        [[0.0]],
        outputs=2,
        support_vectors=[1.0] * 3,
        vectors_per_class=[1] * 3,
        coefficients=[1.0] * 6,
        rho=rho.tolist(),
        prob_a=[-1.0] * 3,
        prob_b=[0.0] * 3,
        classlabels_ints=[0, 1, 2],
        **ML,
    )
    r, (i, j) = 1 / (1 + np.exp(-rho)), np.triu_indices(3, 1)

    def misfit(two):
        p = np.append(two, 1 - two.sum())
        return (1 - r) * p[i] - r * p[j]

    best = scipy.optimize.least_squares(misfit, [0.3, 0.3], gtol=1e-14).x
    best = np.float32([[*best, 1 - best.sum()]])
    labels, found = refgraph.compile(model).run(feeds)
    assert 1e-5 < abs(found - best).max() < 5e-3
    program = refgraph.onnx.from_proto(model)
    assert judge(program, feeds, [labels, best]).verdict == "conforms"


def test_probit_allows_the_usual_closed_form_and_no_more():
    p = np.float32([[1e-4, 0.01, 0.2, 0.4999, 0.5, 0.7, 0.999]])
    weights = np.eye(7).ravel().tolist()
    model, feeds = one_node(
        "LinearRegressor",
        p,
        coefficients=weights,
        targets=7,
        post_transform="PROBIT",
        opset=21,
        **ML,
    )
    program, (found,) = refgraph.onnx.from_proto(model), onnxruntime_run(model, feeds)
    assert judge(program, feeds, [found]).verdict == "conforms"
    assert judge(program, feeds, [found * np.float32(1.03)]).verdict == "violation"


@pytest.mark.parametrize(("version", "expected"), [(2, [1, -1, 2, 4]), (4, [1, 1, 2, 4])])
def test_float_keys(version, expected):
    lists = {"keys_floats": [0.0, nan, 1.0, 1.0], "values_int64s": [1, 2, 3, 4]}
    found = apply("LabelEncoder", [0.0, -0.0, nan, 1.0], version=version, **lists, **ML)
    assert_same(found, expected)


def test_a_negative_zero_may_match_the_key_zero():
    lists = {"keys_floats": [0.0], "values_int64s": [5]}
    model, feeds = one_node("LabelEncoder", [-0.0], version=2, **lists, **ML)
    program, results = refgraph.onnx.from_proto(model), [np.array([5])]
    assert judge(program, feeds, results).open_questions[0].answer == "-0 matches 0"
    assert judge(program, feeds, results, profile="strict").verdict == "violation"


def test_features_are_cut_or_filled_up_to_their_widths():
    found = apply("FeatureVectorizer", [1, 2, 3], [4], inputdimensions=[2, 2], **ML)
    assert_same(found, [[1.0, 2.0, 4.0, 0.0]])


def test_integers_are_not_rounded_before_they_are_binarised():
    found = apply("Binarizer", [2**24, 2**24 + 1], threshold=2.0**24, **ML)
    assert_same(found, [0, 1])

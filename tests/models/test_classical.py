"""Models that scikit-learn and LightGBM train, as their exporters write them."""

import json
import warnings
from functools import cache

import numpy as np
import onnx
import pytest

import refgraph
from refgraph.check import check
from tests.support import onnxruntime_run

skl2onnx = pytest.importorskip("skl2onnx")

from sklearn import (  # noqa: E402
    compose,
    datasets,
    ensemble,
    feature_extraction,
    impute,
    linear_model,
    preprocessing,
    svm,
)
from sklearn.pipeline import make_pipeline  # noqa: E402

pytestmark = pytest.mark.models


def lightgbm_classifier():
    pytest.importorskip("onnxmltools")
    return pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=40, n_jobs=1, verbose=-1)


def prepared(model):
    """The last two features are categories, and the first has gaps."""
    numbers = make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    parts = [
        ("numbers", numbers, list(range(6))),
        ("lengths", preprocessing.Normalizer(), [1, 2, 3]),
        ("signs", preprocessing.Binarizer(), [4]),
        ("hot", preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False), [6]),
        ("ranks", preprocessing.OrdinalEncoder(), [7]),
    ]
    return make_pipeline(compose.ColumnTransformer(parts), model)


CLASSIFIERS = {
    "logistic regression": linear_model.LogisticRegression,
    "random forest": lambda: ensemble.RandomForestClassifier(50, random_state=0),
    "boosted trees": lambda: ensemble.GradientBoostingClassifier(n_estimators=30, random_state=0),
    "SVM": lambda: svm.SVC(probability=True, random_state=0),
    "SVM without probabilities": lambda: svm.SVC(kernel="poly"),
    "LightGBM": lightgbm_classifier,
    "pipeline": lambda: prepared(linear_model.LogisticRegression()),
    "pipeline with trees": lambda: prepared(ensemble.ExtraTreesClassifier(20, random_state=0)),
}
REGRESSORS = {
    "ridge": linear_model.Ridge,
    "forest": lambda: ensemble.RandomForestRegressor(30, random_state=0),
    "boosted": lambda: ensemble.GradientBoostingRegressor(n_estimators=30, random_state=0),
    "SVR": svm.SVR,
}


@cache
def trained(name, classes):
    """The model, and examples that it has not seen."""
    x, y = datasets.make_classification(600, 8, n_informative=5, n_classes=classes, random_state=0)
    x[:, 6:] = np.digitize(x[:, 6:], [-1, 0, 1])
    if "pipeline" in name or name == "LightGBM":
        x[::7, 0] = np.nan
    if classes > 2 and name in CLASSIFIERS:
        y = np.array(["setosa", "größe", "a b", "z"])[y]
    x = x.astype(np.float32)
    with warnings.catch_warnings(action="ignore"):
        return (CLASSIFIERS | REGRESSORS)[name]().fit(x[:400], y[:400]), x[400:]


def exported(name, classes, zipmap=True):
    model, x = trained(name, classes)
    with warnings.catch_warnings(action="ignore"):
        if name == "LightGBM":
            from onnxmltools import convert_lightgbm
            from onnxmltools.convert.common.data_types import FloatTensorType

            return convert_lightgbm(
                model, initial_types=[("X", FloatTensorType([None, 8]))], zipmap=zipmap
            )
        options = None if name in REGRESSORS else {"zipmap": zipmap}
        return skl2onnx.to_onnx(model, x[:1], options=options)


def assert_judged(report):
    assert report.verdict == "conforms", str(report)
    assert report.nodes_judged >= 0.95 * report.nodes_total, str(report)


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_is_judged_node_by_node(name, classes, zipmap):
    model, x = exported(name, classes, zipmap), trained(name, classes)[1]
    assert_judged(check(model, {"X": x}, backend="onnxruntime"))
    assert_judged(check(model, backend="onnxruntime"))


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_the_reference_predicts_what_the_classifier_does(name, classes):
    model, x = trained(name, classes)
    labels, scores = refgraph.compile(exported(name, classes, zipmap=False)).run({"X": x})
    clear = np.diff(np.sort(scores)[:, -2:])[:, 0] > 1e-6  # float32 weights decide a tie anew
    np.testing.assert_array_equal(labels[clear], model.predict(x)[clear])
    assert clear.mean() > 0.9
    if "without" not in name:
        np.testing.assert_allclose(scores, model.predict_proba(x), atol=2e-6)
    elif classes > 2:
        np.testing.assert_allclose(scores, model.decision_function(x), atol=1e-5)


@pytest.mark.parametrize("name", REGRESSORS)
def test_a_regressor_is_judged_and_predicted(name):
    (model, x), saved = trained(name, 4), exported(name, 4)
    assert_judged(check(saved, {"X": x}, backend="onnxruntime"))
    (found,) = refgraph.compile(saved).run({"X": x})
    np.testing.assert_allclose(found[:, 0], model.predict(x), atol=1e-5)


def test_a_pipeline_that_reads_dicts():
    from skl2onnx.common import data_types as types

    rows = [{"age": 0.1 * i, "size": float(i % 3), f"city={i % 4}": 1.0} for i in range(40)]
    steps = feature_extraction.DictVectorizer(sparse=False), linear_model.LogisticRegression()
    model = make_pipeline(*steps).fit(rows, [i % 3 for i in range(40)])
    declared = types.DictionaryType(types.StringTensorType([1]), types.FloatTensorType([1]))
    saved = skl2onnx.convert_sklearn(model, initial_types=[("X", declared)])
    assert_judged(check(saved, {"X": rows[5]}, backend="onnxruntime"))
    assert_judged(check(saved, backend="onnxruntime"))
    _, (found,) = refgraph.compile(saved).run({"X": rows[5]})
    np.testing.assert_allclose(list(found.values()), model.predict_proba(rows[5:6])[0], atol=1e-6)


def swapping_one_root(model, feeds):
    """onnxruntime, except that the first test of tree 7 sends each example the wrong way."""
    spoilt = onnx.ModelProto.FromString(model.SerializeToString())
    for node in (node for node in spoilt.graph.node if node.op_type.startswith("Tree")):
        lists = {one.name: one.ints for one in node.attribute}
        if 7 in lists["nodes_treeids"]:
            at = list(lists["nodes_treeids"]).index(7)
            true, false = lists["nodes_truenodeids"], lists["nodes_falsenodeids"]
            true[at], false[at] = false[at], true[at]
    return onnxruntime_run(spoilt, feeds)


@pytest.mark.parametrize("name", ["random forest", "LightGBM", "pipeline with trees"])
def test_a_fault_in_one_tree_is_named(name, tmp_path):
    model, x = exported(name, 4), trained(name, 4)[1][:8]
    (forest,) = (node for node in model.graph.node if node.op_type == "TreeEnsembleClassifier")
    report = check(model, {"X": x}, backend=swapping_one_root, out=tmp_path)
    assert (report.verdict, report.node.name) == ("violation", forest.name)
    assert report.reason.endswith("only tree 7 is wrong")
    (saved,) = tmp_path.rglob("report.json")
    assert json.loads(saved.read_text())["node"]["op_type"] == forest.op_type

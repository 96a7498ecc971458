import numpy as np

import refgraph
from tests.operators.breaks import node
from tests.operators.classical_cases import ML, STUMPS, reading_a_map

ROW, CUBE = [[1.0, 2.0]], [[[1.0, 2.0]]]


def ml(op, *inputs, **attributes):
    outputs = 2 if "Classifier" in op else 1
    return node(op, *inputs, outputs=outputs, **ML, **attributes)


def fed(op, given, **attributes):
    return lambda: refgraph.compile(reading_a_map(op, given, **attributes)).run({"x": given})


def linear(op):
    fine = {"coefficients": [1.0, 2.0]}
    fine |= {"rho": [0.0]} if "SVM" in op else {}
    fine |= {"classlabels_ints": [0]} if "Classifier" in op else {}
    cases = [
        ml(op, CUBE, **fine),
        ml(op, [[1.0, 2.0, 3.0]], **fine),
        ml(op, ROW, **fine, **{"kernel_params" if "SVM" in op else "intercepts": [1.0, 2.0]}),
        ml(op, ROW, **fine, post_transform="TANH"),
        *[ml(op, ROW, **fine, classlabels_strings=["a"])] * ("Classifier" in op),
    ]
    return {f"{op}.C{number}": case for number, case in enumerate(cases, 1)}


def trees(op):
    def changed(x=ROW, **attributes):
        return ml(op, x, **STUMPS[op] | attributes)

    if op == "TreeEnsemble":
        mode, cycle = np.array([9], np.uint8), {"nodes_trueleafs": [0]}
        last = changed(leaf_weights=np.ones(2))
    else:
        mode, cycle = ["BRANCH_NEAR", "LEAF", "LEAF"], {"nodes_truenodeids": [0, 0, 0]}
        last = changed(nodes_values_as_tensor=np.zeros(3))
    cases = [
        changed(CUBE),
        changed(nodes_featureids=[0] * 4),
        changed(nodes_modes=mode),
        changed(**cycle),
        changed(nodes_falsenodeids=[5] * len(mode)),
        changed(nodes_featureids=[2] * len(mode)),
        last,
    ]
    return {f"{op}.C{number}": case for number, case in enumerate(cases, 1)}


ENCODER = {"keys_int64s": [1], "values_int64s": [2], "version": 4}

BREAKS = {
    "ArrayFeatureExtractor.C1": ml("ArrayFeatureExtractor", ROW, [-1]),
    "FeatureVectorizer.C1": ml("FeatureVectorizer", CUBE),
    "FeatureVectorizer.C2": ml("FeatureVectorizer", ROW, inputdimensions=[1, 1]),
    "FeatureVectorizer.C3": ml("FeatureVectorizer", ROW, ROW * 2),
    "Imputer.C1": ml("Imputer", ROW),
    "Imputer.C2": ml("Imputer", np.int32([1]), imputed_value_int64s=[2**40]),
    "Imputer.C3": ml("Imputer", ROW, imputed_value_floats=[1.0] * 3),
    "Scaler.C1": ml("Scaler", ROW, scale=[1.0]),
    "Scaler.C2": ml("Scaler", CUBE, scale=[1.0] * 2, offset=[1.0] * 2),
    "Scaler.C3": ml("Scaler", ROW, scale=[1.0] * 3, offset=[1.0] * 3),
    "Normalizer.C1": ml("Normalizer", CUBE),
    "Normalizer.C2": ml("Normalizer", ROW, norm="L3"),
    "LabelEncoder.C1": ml("LabelEncoder", [1], **ENCODER, keys_floats=[1.0]),
    "LabelEncoder.C2": ml("LabelEncoder", ["a"], **ENCODER),
    "LabelEncoder.C3": ml("LabelEncoder", [1], **ENCODER | {"keys_int64s": [1, 2]}),
    "LabelEncoder.C4": ml("LabelEncoder", [1], **ENCODER, default_tensor=np.ones(1)),
    "CategoryMapper.C1": ml("CategoryMapper", [1], cats_int64s=[1]),
    "OneHotEncoder.C1": ml("OneHotEncoder", [1]),
    "OneHotEncoder.C2": ml("OneHotEncoder", [1], cats_strings=["a"]),
    "OneHotEncoder.C3": ml("OneHotEncoder", [1], cats_int64s=[2], zeros=0),
    "ZipMap.C1": ml("ZipMap", ROW),
    "ZipMap.C2": ml("ZipMap", ROW, classlabels_int64s=[1, 1]),
    "ZipMap.C3": ml("ZipMap", CUBE, classlabels_int64s=[1, 2]),
    "ZipMap.C4": ml("ZipMap", ROW, classlabels_int64s=[1]),
    "DictVectorizer.C1": fed("DictVectorizer", {1: 2.0}),
    "DictVectorizer.C2": fed("DictVectorizer", {1: 2.0}, string_vocabulary=["a"]),
    "CastMap.C1": fed("CastMap", {"a": 2.0}),
    "CastMap.C2": fed("CastMap", {1: 2.0}, cast_to="TO_BOOL"),
    "CastMap.C3": fed("CastMap", {3: 2.0}, map_form="SPARSE", max_map=3),
    **linear("LinearRegressor"),
    **linear("LinearClassifier"),
    **linear("SVMRegressor"),
    **linear("SVMClassifier"),
    **trees("TreeEnsemble"),
    **trees("TreeEnsembleRegressor"),
    **trees("TreeEnsembleClassifier"),
}

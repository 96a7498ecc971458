"""The domain `ai.onnx.ml`: classical models, and the steps that prepare their features.

Takes:
    x: A row of features for each example, or a vector of them for one example.
    post_transform: What is applied last to each row of scores. LinearRegressor lists the choices.
    classlabels_ints, classlabels_int64s, classlabels_strings: The label of each class. Exactly one
        list of labels is given.
Where:
    examples = x.shape[0] if x.ndim == 2 else 1
    classes: The number of labels.
"""

from refgraph.semantics.domain import Domain
from refgraph.semantics.domains.onnx_ml import (
    categories,
    features,
    linear_models,
    maps,
    support_vectors,
    trees,
)
from refgraph.semantics.domains.onnx_ml.common import NAME

_MODULES = (features, categories, maps, linear_models, support_vectors, trees)

DOMAIN = Domain(NAME, {1: 7, 2: 11, 3: 16, 4: 20, 5: 21}, [one.family for one in _MODULES])

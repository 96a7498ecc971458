"""The domain `ai.onnx.ml`: classical models, and the steps that prepare their features."""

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

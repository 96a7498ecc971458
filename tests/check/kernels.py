"""A backend of NumPy kernels, any of which a test may replace."""

import numpy as np
from onnx import helper, numpy_helper


def _softmax(x, **_):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


RIGHT = {
    "Add": np.add,
    "Log": np.log,
    "MatMul": np.matmul,
    "Mul": np.multiply,
    "Neg": np.negative,
    "RandomNormalLike": lambda x: np.random.default_rng(1).standard_normal(x.shape, x.dtype),
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sin": np.sin,
    "Softmax": _softmax,
    "Sub": np.subtract,
    "Tanh": np.tanh,
}


def values_of(model, feeds, **kernels):
    values = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer} | feeds
    for node in model.graph.node:
        attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
        with np.errstate(all="ignore"):
            result = (RIGHT | kernels)[node.op_type](*map(values.get, node.input), **attributes)
        values[node.output[0]] = np.asarray(result)
    return values


def backend(**kernels):
    def run(model, feeds):
        values = values_of(model, feeds, **kernels)
        return [values[port.name] for port in model.graph.output]

    return run


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)

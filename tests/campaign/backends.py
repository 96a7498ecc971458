"""Backends and optimisers for campaigns on a few operators. They start fast."""

import os
import time

import numpy as np
from onnx import numpy_helper

KERNELS = {
    **{name: getattr(np, name.lower()) for name in ("Abs", "Add", "Ceil", "Cos", "Floor", "Sin")},
    "Identity": np.copy,
    "Neg": np.negative,
}


def _has(model, op):
    return any(node.op_type == op for node in model.graph.node)


def right(model, feeds):
    values = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer} | feeds
    for node in model.graph.node:
        if node.op_type not in KERNELS:
            raise NotImplementedError(node.op_type)
        values[node.output[0]] = KERNELS[node.op_type](*(values[name] for name in node.input))
    return [values[port.name] for port in model.graph.output]


def swaps(model):
    for node in model.graph.node:
        node.op_type = {"Sin": "Cos", "Floor": "Ceil"}.get(node.op_type, node.op_type)
    return model


def two_faults(model, feeds):
    return right(swaps(model), feeds)


def no_sine(model, feeds):
    return declines_all(model, feeds) if _has(model, "Sin") else right(model, feeds)


def declines_all(model, feeds):
    raise NotImplementedError


def raises(model, feeds):
    if _has(model, "Sin"):
        raise KeyError(f"no room for {model.graph.output[0].name} in {len(model.graph.node)} nodes")
    raise NotImplementedError


def aborts(model, feeds):
    return os.abort() if _has(model, "Sin") else declines_all(model, feeds)


def hangs(model, feeds):
    return time.sleep(600) if _has(model, "Sin") else declines_all(model, feeds)


def one_of_each(model, feeds):
    """Loud on Floor, wrong on Sin, and wrong on Neg only if that meets an infinity."""
    if _has(model, "Floor"):
        raise KeyError("no floor")
    results = two_faults(model, feeds)
    return [np.nan_to_num(x) for x in results] if _has(model, "Neg") else results


def leaves_alone(model):
    return model


def raises_in_a_file(model, feeds):
    if _has(model, "Sin"):
        raise RuntimeError("check failed at /build/kernels/sine.cc")
    return right(model, feeds)

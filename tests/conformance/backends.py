"""The reference as a backend, and the same with one fault each."""

import os
import time
from dataclasses import replace

import numpy as np
from onnx import numpy_helper

import refgraph
from refgraph.onnx import from_proto


def honest(model, feeds):
    return refgraph.compile(model).run(feeds)


def _wrong_if(condition, model, feeds):
    """A few percent off, which no rounding explains."""
    results = honest(model, feeds)
    return [x * x.dtype.type(1.05) if condition and x.dtype.kind == "f" else x for x in results]


def _has(model, op):
    return any(node.op == op for node in from_proto(model).walk())


def div_floors(model, feeds):
    nodes = model.graph.node
    if [node.op_type for node in nodes] == ["Div"]:
        given = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer} | feeds
        a, b = (given[name] for name in nodes[0].input)
        if a.dtype.kind == "i":
            return [np.asarray(a // b)]
    return honest(model, feeds)


def always_off_by_one(model, feeds):
    return [x + x.dtype.type(1) for x in honest(model, feeds)]


def softmax_ignores_its_version(model, feeds):
    for one in model.opset_import:
        one.version = max(one.version, 13)
    return honest(model, feeds)


def wrong_in_calls(model, feeds):
    return _wrong_if(model.functions, model, feeds)


def wrong_when_folding(model, feeds):
    known = {x.name for x in model.graph.initializer}
    folds = any(node.input and known.issuperset(node.input) for node in model.graph.node)
    return _wrong_if(folds, model, feeds)


def transposes_no_weights(model, feeds):
    """It takes the elements of a constant in column-major order."""
    program = from_proto(model)
    constants = {
        name: x.ravel().reshape(x.shape, order="F") if x.dtype.kind == "f" else x
        for name, x in program.main.constants.items()
    }
    return honest(replace(program, main=replace(program.main, constants=constants)), feeds)


def wrong_out_of_order(model, feeds):
    """As if it took the last node listed for the one that makes the last output."""
    graph = model.graph
    return _wrong_if(graph.output[-1].name not in graph.node[-1].output, model, feeds)


def wrong_with_symbols(model, feeds):
    dims = (dim for one in model.graph.input for dim in one.type.tensor_type.shape.dim)
    return _wrong_if(any(dim.dim_param for dim in dims), model, feeds)


def reads_only_raw_bytes(model, feeds):
    for tensor in model.graph.initializer:
        tensor.float_data[:] = [0] * len(tensor.float_data)
    return honest(model, feeds)


def drops_leading_ones(model, feeds):
    return [x[0] if x.shape[:1] == (1,) else x for x in honest(model, feeds)]


def keeping_state():
    """It stays with the first contents that it saw for each buffer, so each run is right alone."""
    first = {}

    def run(model, feeds):
        if "a" in feeds:
            key = model.SerializeToString(), feeds["a"].shape
            feeds["a"] = first.setdefault(key, feeds["a"])
        return honest(model, feeds)

    return run


def declines(model, feeds):
    raise NotImplementedError("nothing works yet")


def hangs_on_neg_and_dies_on_not(model, feeds):
    if _has(model, "Not"):
        os._exit(3)
    if _has(model, "Neg"):
        time.sleep(600)
    return honest(model, feeds)


def raises_slowly(model, feeds):
    time.sleep(0.02)
    raise RuntimeError("\x1b[2J\x00 no")


def drops_the_last_node(model):
    model.graph.node[-1].op_type = "Identity"
    return model

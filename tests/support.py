"""Short ways to write and run small models."""

import numpy as np
import onnx

import refgraph
from refgraph.ir import Tensor, dtypes
from refgraph.notation import feeds_for, parse
from refgraph.notation import program as program
from refgraph.onnx import to_proto
from refgraph.semantics import table

NEWEST = table.STANDARD.newest
FAMILIES = table.FAMILIES


def run(text, /, opset=21, engine="reference", **given):
    model = refgraph.compile(parse(text, opset), engine)
    return model.run(feeds_for(model, given))


def as_array(value):
    """Arrays stay as they are; Python floats become float32, and integers int64."""
    array = np.asarray(value)
    if array.dtype.kind == "U":
        return array.astype(object)
    if isinstance(value, np.ndarray | np.generic):
        return array
    return array.astype(np.float32) if array.dtype == np.float64 else array


def one_node(op, *inputs, opset=NEWEST, outputs=1, domain="", version=1, **attributes):
    """A model of one node, and its feeds. An input that is None is omitted."""
    feeds = {f"x{i}": as_array(value) for i, value in enumerate(inputs) if value is not None}
    names = [f"x{i}" if value is not None else "" for i, value in enumerate(inputs)]
    results = [f"y{i}" for i in range(outputs)]
    version = version if domain else opset
    node = refgraph.ir.Node(op, tuple(names), tuple(results), attributes, domain, version)
    ports = tuple(refgraph.ir.Port(name, Tensor(x.dtype, x.shape)) for name, x in feeds.items())
    main = refgraph.ir.Region("g", ports, (node,), tuple(map(refgraph.ir.Port, results)))
    return to_proto(refgraph.ir.Program(main, opsets={"": opset})), feeds


def apply(op, *inputs, **options):
    """The reference's result for one node; a list if `outputs` is given."""
    model, feeds = one_node(op, *inputs, **options)
    results = refgraph.compile(model).run(feeds)
    return results if "outputs" in options else results[0]


def onnxruntime_run(model: onnx.ModelProto, feeds):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_same(found, expected):
    """The same dtype, shape and values, down to the sign of a zero."""
    expected = as_array(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if dtypes.is_float(found.dtype):
        found, expected = found.astype(np.float64), expected.astype(np.float64)
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]))
    np.testing.assert_array_equal(found, expected)

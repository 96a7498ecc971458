"""Short ways to build a Graph around a function and run it."""

import numpy as np
import onnx

from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import BufferType, DeviceRef, Graph, TensorType
from refgraph.onnx import to_proto
from refgraph.onnx.portable import lower
from tests.support import as_array, onnxruntime_run

CPU, GPU0, GPU1 = DeviceRef.CPU(), DeviceRef.GPU(0), DeviceRef.GPU(1)


def tensor(*shape, dtype=DType.float32, device=CPU):
    return TensorType(dtype, shape, device)


def buffer(*shape, dtype=DType.float32, device=CPU):
    return BufferType(dtype, shape, device)


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, dtype=np.float32)


def type_of(array, symbolic=False):
    """With `symbolic`, every size above 1 is a symbol, shared by equal sizes."""
    shape = [f"n{size}" if symbolic and size > 1 else size for size in array.shape]
    return tensor(*shape, dtype=DType.from_numpy(array.dtype))


def build(forward, *types):
    return Graph("g", forward, types)


def execute(graph, *inputs, weights=None):
    """Also holds each result to the type that the graph declares for it."""
    arrays = list(map(as_array, inputs))
    model = InferenceSession().load(graph, weights_registry=weights)
    results = [output.to_numpy() for output in model.execute(*arrays)]
    sizes = {}
    for value, array in zip(graph.inputs, arrays, strict=True):
        sizes.update(zip(map(str, value.shape), array.shape, strict=True))
    for declared, result in zip(graph.output_types, results, strict=True):
        assert declared.dtype.to_numpy() == result.dtype
        for dim, size in zip(declared.shape, result.shape, strict=True):
            assert sizes.setdefault(str(dim.substitute(sizes)), size) == size
            known = dim.substitute(sizes)
            assert known == size or list(known.parameters)
    return results


def evaluate(forward, *inputs, symbolic=False):
    arrays = list(map(as_array, inputs))
    results = execute(build(forward, *(type_of(x, symbolic) for x in arrays)), *arrays)
    return results[0] if len(results) == 1 else results


def portable(graph):
    """The graph in standard operators, which ONNX's own checker has accepted."""
    model = to_proto(lower(graph.to_program()))
    onnx.checker.check_model(model, full_check=True)
    return model


def on_onnxruntime(graph, *inputs, weights=None):
    feeds = {f"input{i}": as_array(x) for i, x in enumerate(inputs)}
    return onnxruntime_run(portable(graph), feeds | (weights or {}))


def assert_close(found, expected):
    """The same dtypes and shapes; integers exactly, floats to float32's accuracy."""
    if isinstance(expected, list | tuple) and isinstance(found, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)
        return
    expected = as_array(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if found.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=2e-5, atol=2e-6)
    else:
        np.testing.assert_array_equal(found, expected)


def operators(graph):
    return [node.op for node in graph.to_program().walk()]

"""The replay through MAX. Loading one graph takes up to a minute, so cases are packed together."""

import importlib.util

import numpy as np
import pytest

from refgraph.check import assert_conforms, check
from refgraph.dtype import DType
from refgraph.graph import BufferType, DeviceRef, Graph, TensorType, ops
from tests import support

pytestmark = [
    pytest.mark.models,
    pytest.mark.skipif(not importlib.util.find_spec("max"), reason="MAX is not installed"),
]
HOW = {"backend": "max", "quick": True, "timeout": 600}


def test_operators_and_control_flow():
    text = """g (float[n,4] x, float[4,4] w, int64[3] i, bool go) => (y, z, r, m, k)
        <int64[1] one = {1}, int64[1] far = {99}, int64 trips = {3}, float[4] s = {1, 2, 3, 4}> {
        a = Gemm<transB=1>(x, w, s)  b = LayerNormalization(a, s)  c = local.f(b)
        y = Softmax(c)
        size = Shape(x)  d = Gather<axis=1>(x, i)  e = Slice(d, one, far, one)
        f = Concat<axis=1>(e, e)  z = Reshape(f, size)
        r = If(go) <then_branch = t () => (p) { p = Exp(x) },
                    else_branch = e () => (q) { q = Abs(x) }>
        m = Loop(trips, "", x) <body = b (j, c0, v) => (c0, u) { u = Add(v, x) }>
        k = ArgMax<axis=1, keepdims=0>(x) }
        <local> f (v) => (u) { u = Tanh(v) }"""
    assert_conforms(support.parse(text), **HOW)


def test_a_cache_written_in_a_subgraph():
    cpu = DeviceRef.CPU()
    types = [
        BufferType(DType.float32, [5, 4], cpu),
        TensorType(DType.float32, [4], cpu),
        TensorType(DType.int64, [], cpu),
    ]
    with Graph("decode", input_types=types) as graph:
        with graph.add_subgraph("attend", input_types=types) as attend:
            cache, x, position = attend.inputs
            ops.buffer_store_slice(cache.buffer, ops.tanh(x.tensor), [position.tensor])
            attend.output(ops.sum(ops.buffer_load(cache.buffer), axis=0))
        graph.output(*ops.call(attend, *graph.inputs))
    arrays = [np.ones((5, 4), np.float32), np.arange(4, dtype=np.float32), np.array(2)]
    names = [port.name for port in graph.to_program().main.inputs]
    assert_conforms(graph, dict(zip(names, arrays, strict=True)), **HOW)


def test_what_cannot_be_expressed_is_declined():
    report = check(support.parse("g (float[3] x) => (y) { y = NonZero(x) }"), **HOW)
    assert report.verdict == "unsupported" and "NonZero" in report.reason

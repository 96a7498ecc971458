"""Loads and stores on two buffers keep program order; state persists between runs."""

import numpy as np

from refgraph.driver import CPU, Buffer
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import BufferType, DeviceRef, Graph, TensorType, ops

cpu = DeviceRef.CPU()


def run() -> list[np.ndarray]:
    rng = np.random.default_rng(8)
    state = BufferType(DType.float32, [4], cpu)

    with Graph("buffers", input_types=[state, state, TensorType(DType.float32, [4], cpu)]) as graph:
        a, b = graph.inputs[0].buffer, graph.inputs[1].buffer
        x = graph.inputs[2].tensor
        before = ops.buffer_load(a)
        ops.buffer_store(a, before + x)
        middle = ops.buffer_load(a)
        a[...] = middle * 2
        old_a, old_b = a[...], b[...]
        a[...] = old_b
        b[...] = old_a
        graph.output(before, middle, a[...] - b[...])

    model = InferenceSession(devices=[CPU()]).load(graph)
    a = Buffer.from_numpy(rng.standard_normal(4, dtype=np.float32))
    b = Buffer.from_numpy(rng.standard_normal(4, dtype=np.float32))
    results = []
    for _ in range(2):
        outputs = model.execute(a, b, rng.standard_normal(4, dtype=np.float32))
        results += [value.to_numpy().copy() for value in (*outputs, a, b)]
    return results

"""Decode steps writing a KV cache with buffer_store_slice inside a subgraph."""

import numpy as np

from refgraph.driver import CPU, Buffer
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import BufferType, DeviceRef, Graph, TensorType, ops

cpu = DeviceRef.CPU()
MAX_LEN, DIM = 5, 4


def run() -> list[np.ndarray]:
    rng = np.random.default_rng(9)
    cache = BufferType(DType.float32, [2, MAX_LEN, DIM], cpu)
    token = TensorType(DType.float32, [DIM], cpu)
    position = TensorType(DType.int64, [], cpu)

    with Graph("decode", input_types=[cache, cache, token, position]) as graph:
        with graph.add_subgraph("attend", input_types=[cache, token, position]) as attend:
            kv = attend.inputs[0].buffer
            x, pos = attend.inputs[1].tensor, attend.inputs[2].tensor
            ops.buffer_store_slice(kv, x * 0.5, [0, pos])
            ops.buffer_store_slice(kv, ops.tanh(x), [1, pos])
            stored = ops.buffer_load(kv)
            visible = ops.range(0, MAX_LEN, dtype=DType.int64, device=cpu) <= pos
            scores = ops.where(visible, ops.sum(stored[0] * x).reshape([MAX_LEN]), -1e9)
            mixed = ops.sum(ops.unsqueeze(ops.softmax(scores), 1) * stored[1], axis=0)
            attend.output(x + mixed.reshape([DIM]))

        first, second, x, pos = graph.inputs
        for layer_cache in (first, second):
            (x,) = ops.call(attend, layer_cache, x, pos)
        graph.output(x)

    model = InferenceSession(devices=[CPU()]).load(graph)
    caches = [Buffer.from_numpy(np.zeros((2, MAX_LEN, DIM), dtype=np.float32)) for _ in range(2)]
    results = []
    for step in range(3):
        x = rng.standard_normal(DIM, dtype=np.float32)
        results.append(model.execute(*caches, x, np.array(step, dtype=np.int64))[0].to_numpy())
    return results + [c.to_numpy() for c in caches]

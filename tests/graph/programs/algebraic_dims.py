"""Dim arithmetic in reshape, concat, rebind, broadcast_to and range."""

import numpy as np

from refgraph.driver import CPU
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import DeviceRef, Dim, Graph, TensorType, ops

cpu = DeviceRef.CPU()


def run() -> list[np.ndarray]:
    rng = np.random.default_rng(7)

    with Graph("dims", input_types=[TensorType(DType.float32, ["batch", "seq", 4], cpu)]) as graph:
        x = graph.inputs[0].tensor
        batch, seq, width = x.shape
        tokens = x.reshape([batch * seq, width])
        halves = x.reshape([batch, -1, 2])
        doubled = ops.concat([x, -x], axis=1)
        bos = ops.constant(1.0, DType.float32, cpu).broadcast_to([batch, 1, width])
        with_bos = ops.concat([bos, x], axis=1)
        positions = ops.range(0, seq + 1, 1, out_dim=seq + 1, dtype=DType.int64, device=cpu)
        renamed = ops.rebind(tokens, [Dim("total"), 4])
        graph.output(
            tokens,
            halves,
            doubled,
            with_bos,
            positions,
            renamed + 1,
            ops.shape_to_tensor([batch * seq, 2 * seq + 1, seq // 2]),
        )

    model = InferenceSession(devices=[CPU()]).load(graph)
    results = []
    for shape in [(2, 3, 4), (1, 4, 4)]:
        results += [
            out.to_numpy() for out in model.execute(rng.standard_normal(shape, dtype=np.float32))
        ]
    return results

"""Default axis, kept dims, integer mean and argmax ties."""

import numpy as np

from refgraph.driver import CPU
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import DeviceRef, Graph, TensorType, ops

cpu = DeviceRef.CPU()


def run() -> list[np.ndarray]:
    rng = np.random.default_rng(17)
    input_types = [TensorType(DType.float32, [2, 3, 4], cpu), TensorType(DType.int32, [2, 4], cpu)]

    with Graph("reductions", input_types=input_types) as graph:
        x, counts = (v.tensor for v in graph.inputs)
        graph.output(
            ops.sum(x),
            ops.mean(x, axis=1),
            ops.prod(x, axis=0),
            ops.max(x, axis=-1),
            x.min(axis=1),
            x.var(),
            ops.max(x, 0.0),
            ops.sum(counts),
            ops.mean(counts),
            ops.argmax(counts),
            ops.argmin(counts),
        )

    model = InferenceSession(devices=[CPU()]).load(graph)
    counts = np.array([[1, 5, 5, 0], [-4, 1, -4, 0]], dtype=np.int32)
    return [
        out.to_numpy()
        for out in model.execute(rng.standard_normal((2, 3, 4), dtype=np.float32), counts)
    ]

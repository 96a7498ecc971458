"""Static, symbolic and run-time indices."""

import numpy as np

from refgraph.driver import CPU
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import DeviceRef, Graph, TensorType, ops

cpu = DeviceRef.CPU()


def run() -> list[np.ndarray]:
    rng = np.random.default_rng(15)
    input_types = [
        TensorType(DType.float32, [3, 4, 5], cpu),
        TensorType(DType.float32, ["seq", 3], cpu),
        TensorType(DType.int64, [], cpu),
    ]

    with Graph("slices", input_types=input_types) as graph:
        x, tokens, i = (v.tensor for v in graph.inputs)
        graph.output(
            x[1],
            x[-1, 1:3],
            x[..., ::2],
            x[:, None, 0, 1:-1],
            x[2, 3, 4],
            x[:, -2:],
            tokens[-1],
            tokens[1:],
            tokens[:, :2],
            x[i],
            ops.slice_tensor(tokens, [(slice(i, i + 2), 2), slice(None)]),
        )

    model = InferenceSession(devices=[CPU()]).load(graph)
    outputs = model.execute(
        rng.standard_normal((3, 4, 5), dtype=np.float32),
        rng.standard_normal((6, 3), dtype=np.float32),
        np.array(2, dtype=np.int64),
    )
    return [out.to_numpy() for out in outputs]

"""Signs in division and modulo, wraparound, rounding and casts."""

import numpy as np

from refgraph.driver import CPU
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import DeviceRef, Graph, TensorType, ops

cpu = DeviceRef.CPU()


def run() -> list[np.ndarray]:
    input_types = [
        TensorType(d, [8], cpu)
        for d in (DType.int32, DType.int32, DType.int8, DType.uint8, DType.float32)
    ]

    with Graph("integers", input_types=input_types) as graph:
        a, b, i8, u8, f = (v.tensor for v in graph.inputs)
        graph.output(
            a / b,
            a // b,
            a % b,
            i8 + 100,
            ops.abs(i8),
            u8 - 10,
            a.cast(DType.int8),
            a.cast(DType.uint8),
            ops.round(f),
            ops.trunc(f),
            f.cast(DType.int32),
            f.cast(DType.bool),
            f % 2,
            f // 2,
        )

    model = InferenceSession(devices=[CPU()]).load(graph)
    outputs = model.execute(
        np.array([7, -7, 7, -7, 0, 300, 2**31 - 1, -(2**31)], dtype=np.int32),
        np.array([2, 2, -2, -2, 5, 7, 2, 3], dtype=np.int32),
        np.array([127, -128, 100, -100, 28, 27, 0, -1], dtype=np.int8),
        np.array([0, 1, 9, 10, 11, 128, 254, 255], dtype=np.uint8),
        np.array([0.5, 1.5, 2.5, -0.5, -1.5, -2.7, 3.7, 0.0], dtype=np.float32),
    )
    return [out.to_numpy() for out in outputs]

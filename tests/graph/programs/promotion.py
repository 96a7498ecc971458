"""Result dtypes for mixed tensors, Python scalars and NumPy arrays."""

import numpy as np

from refgraph.driver import CPU
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import DeviceRef, Graph, TensorType

cpu = DeviceRef.CPU()


def run() -> list[np.ndarray]:
    rng = np.random.default_rng(13)
    dtypes = [
        DType.bool,
        DType.uint8,
        DType.int8,
        DType.int16,
        DType.int32,
        DType.int64,
        DType.float32,
        DType.float64,
    ]

    with Graph("promotion", input_types=[TensorType(d, [4], cpu) for d in dtypes]) as graph:
        flag, u8, i8, i16, i32, i64, f32, f64 = (v.tensor for v in graph.inputs)
        graph.output(
            flag + i8,
            u8 + i16,
            i8 * i32,
            i32 - i64,
            i16 + f32,
            f32 * f64,
            i32 + f64,
            i8 + 3,
            2 - f32,
            f32 * 0.1,
            f32 + np.array([0.1, 0.2, 0.3, 0.4]),
            i16 + np.arange(4),
            i32 / 2,
            i16 > f32,
        )

    model = InferenceSession(devices=[CPU()]).load(graph)
    inputs = [np.array([True, False, True, False])]
    inputs += [rng.uniform(1, 100, 4).astype(d.to_numpy()) for d in dtypes[1:]]
    return [out.to_numpy() for out in model.execute(*inputs)]

"""Two conds in sequence, with several results and captured values; every branch is taken."""

import numpy as np

from refgraph.driver import CPU
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import DeviceRef, Graph, TensorType, ops

cpu = DeviceRef.CPU()


def run() -> list[np.ndarray]:
    rng = np.random.default_rng(10)
    vec = TensorType(DType.float32, ["n"], cpu)
    code = TensorType(DType.int32, [], cpu)

    with Graph("branch", input_types=[vec, code]) as graph:
        x, mode = (v.tensor for v in graph.inputs)

        def positive():
            return x + 1, mode * 2

        def otherwise():
            return -x, ops.constant(-1, DType.int32, cpu)

        y, tag = ops.cond(mode > 0, [vec, code], positive, otherwise)
        (scaled,) = ops.cond(tag > 10, [vec], lambda: y * 10, lambda: y)
        graph.output(scaled, tag)

    model = InferenceSession(devices=[CPU()]).load(graph)
    x = rng.standard_normal(3, dtype=np.float32)
    return [
        out.to_numpy()
        for mode in (9, 2, 0)
        for out in model.execute(x, np.array(mode, dtype=np.int32))
    ]

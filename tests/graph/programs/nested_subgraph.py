"""A subgraph that calls another subgraph."""

import numpy as np

from refgraph.driver import CPU
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import DeviceRef, Graph, TensorType, ops

cpu = DeviceRef.CPU()


def run() -> list[np.ndarray]:
    rng = np.random.default_rng(4)
    mat = TensorType(DType.float32, [2, 3], cpu)

    with Graph("nested", input_types=[mat]) as graph:
        with graph.add_subgraph("inner", input_types=[mat]) as inner:
            inner.output(inner.inputs[0].tensor - 0.5)

        with graph.add_subgraph("outer", input_types=[mat]) as outer:
            (shifted,) = ops.call(inner, outer.inputs[0])
            outer.output(shifted.tensor * 3)

        graph.output(*ops.call(outer, graph.inputs[0]))

    model = InferenceSession(devices=[CPU()]).load(graph)
    return [out.to_numpy() for out in model.execute(rng.standard_normal((2, 3), dtype=np.float32))]

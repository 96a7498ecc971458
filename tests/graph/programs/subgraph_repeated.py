"""One two-result subgraph called four times."""

import numpy as np

from refgraph.driver import CPU
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import DeviceRef, Graph, TensorType, ops

cpu = DeviceRef.CPU()


def run() -> list[np.ndarray]:
    rng = np.random.default_rng(3)
    vec = TensorType(DType.float32, [6], cpu)

    with Graph("leapfrog", input_types=[vec, vec]) as graph:
        with graph.add_subgraph("step", input_types=[vec, vec]) as step:
            pos, vel = (v.tensor for v in step.inputs)
            vel = vel - 0.25 * ops.sin(pos)
            step.output(pos + 0.25 * vel, vel)

        pos, vel = graph.inputs
        trail = []
        for _ in range(4):
            pos, vel = ops.call(step, pos, vel)
            trail.append(pos)
        graph.output(*trail, vel)

    model = InferenceSession(devices=[CPU()]).load(graph)
    inputs = [rng.standard_normal(6, dtype=np.float32) for _ in range(2)]
    return [out.to_numpy() for out in model.execute(*inputs)]

"""Optimiser step: a subgraph with no results updates buffers in place."""

import numpy as np

from refgraph.driver import CPU, Buffer
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import BufferType, DeviceRef, Graph, TensorType, ops

cpu = DeviceRef.CPU()


def run() -> list[np.ndarray]:
    rng = np.random.default_rng(23)
    state = BufferType(DType.float32, ["n"], cpu)
    vec = TensorType(DType.float32, ["n"], cpu)

    with Graph("train", input_types=[state, state, vec]) as graph:
        with graph.add_subgraph("momentum_step", input_types=[state, state, vec]) as step:
            param, velocity = step.inputs[0].buffer, step.inputs[1].buffer
            velocity[...] = 0.9 * velocity[...] + step.inputs[2].tensor
            param[...] = param[...] - 0.1 * velocity[...]
            step.output()

        param, velocity = graph.inputs[0].buffer, graph.inputs[1].buffer
        target = graph.inputs[2].tensor
        losses = []
        for _ in range(3):
            error = param[...] - target
            losses.append(ops.mean(error * error))
            ops.call(step, param, velocity, 2 * error)
        graph.output(ops.concat(losses))

    model = InferenceSession(devices=[CPU()]).load(graph)
    param = Buffer.from_numpy(rng.standard_normal(5, dtype=np.float32))
    velocity = Buffer.from_numpy(np.zeros(5, dtype=np.float32))
    (losses,) = model.execute(param, velocity, rng.standard_normal(5, dtype=np.float32))
    return [losses.to_numpy(), param.to_numpy(), velocity.to_numpy()]

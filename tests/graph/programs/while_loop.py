"""Collatz step count and a Newton square root, including zero iterations."""

import numpy as np

from refgraph.driver import CPU
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import DeviceRef, Graph, TensorType, ops

cpu = DeviceRef.CPU()


def run() -> list[np.ndarray]:
    rng = np.random.default_rng(11)
    scalar = TensorType(DType.int64, [], cpu)

    with Graph("loops", input_types=[scalar, TensorType(DType.float32, [4], cpu)]) as graph:
        start, target = (v.tensor for v in graph.inputs)
        zero = ops.constant(0, DType.int64, cpu)

        def collatz(n, steps):
            return [ops.where(n % 2 == 0, n // 2, 3 * n + 1), steps + 1]

        _, steps = ops.while_loop([start, zero], lambda n, steps: n != 1, collatz)
        _, root = ops.while_loop(
            [zero, target],
            lambda i, guess: i < steps,
            lambda i, guess: [i + 1, 0.5 * (guess + target / guess)],
        )
        graph.output(steps, root)

    model = InferenceSession(devices=[CPU()]).load(graph)
    target = rng.uniform(1, 9, 4).astype(np.float32)
    return [
        out.to_numpy()
        for n in (6, 2, 1)
        for out in model.execute(np.array(n, dtype=np.int64), target)
    ]

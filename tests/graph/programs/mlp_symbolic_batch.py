"""Two-layer MLP with weights, run at three batch sizes."""

import numpy as np

from refgraph.driver import CPU
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import DeviceRef, Graph, TensorType, Weight, ops

cpu = DeviceRef.CPU()


def run() -> list[np.ndarray]:
    rng = np.random.default_rng(1)
    shapes = {"w1": (6, 8), "b1": (8,), "w2": (8, 3), "b2": (3,)}
    w = {name: Weight(name, DType.float32, shape, cpu) for name, shape in shapes.items()}
    registry = {
        name: rng.standard_normal(shape, dtype=np.float32) for name, shape in shapes.items()
    }

    with Graph("mlp", input_types=[TensorType(DType.float32, ["batch", 6], device=cpu)]) as graph:
        x = graph.inputs[0].tensor
        hidden = ops.relu(x @ w["w1"] + w["b1"])
        graph.output(hidden @ w["w2"] + w["b2"])

    model = InferenceSession(devices=[CPU()]).load(graph, weights_registry=registry)
    return [
        model.execute(rng.standard_normal((batch, 6), dtype=np.float32))[0].to_numpy()
        for batch in (1, 4, 7)
    ]

"""Three transformer layers sharing one subgraph, weights chosen by prefix."""

import numpy as np

from refgraph.driver import CPU
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import DeviceRef, Graph, TensorType, TensorValue, ops

cpu = DeviceRef.CPU()
DIM, HEADS, HIDDEN, LAYERS = 8, 2, 16, 3
SHAPES = {
    "norm.gamma": (DIM,),
    "norm.beta": (DIM,),
    "attn.qkv": (DIM, 3 * DIM),
    "attn.out": (DIM, DIM),
    "mlp.up": (DIM, HIDDEN),
    "mlp.down": (HIDDEN, DIM),
}


def block(x: TensorValue) -> TensorValue:
    w = {
        name: ops.constant_external(
            name, TensorType(DType.float32, shape, cpu), is_placeholder=True
        )
        for name, shape in SHAPES.items()
    }
    seq = x.shape[0]
    normed = ops.layer_norm(x, w["norm.gamma"], w["norm.beta"], epsilon=1e-5)
    q, k, v = (
        part.reshape([seq, HEADS, DIM // HEADS]).transpose(0, 1)
        for part in ops.split(normed @ w["attn.qkv"], [DIM] * 3, axis=1)
    )
    scores = ops.softmax(q @ k.transpose(-1, -2) * 0.5)
    x = x + (scores @ v).transpose(0, 1).reshape([seq, DIM]) @ w["attn.out"]
    return x + ops.silu(x @ w["mlp.up"]) @ w["mlp.down"]


def run() -> list[np.ndarray]:
    rng = np.random.default_rng(5)
    registry = {
        f"layers.{i}.{name}": 0.3 * rng.standard_normal(shape, dtype=np.float32)
        for i in range(LAYERS)
        for name, shape in SHAPES.items()
    }
    hidden = TensorType(DType.float32, ["seq", DIM], cpu)

    with Graph("transformer", input_types=[hidden]) as graph:
        with graph.add_subgraph("block", input_types=[hidden]) as layer:
            layer.output(block(layer.inputs[0].tensor))
        x = graph.inputs[0]
        states = []
        for i in range(LAYERS):
            (x,) = ops.call(layer, x, prefix=f"layers.{i}.")
            states.append(x)
        graph.output(*states)

    model = InferenceSession(devices=[CPU()]).load(graph, weights_registry=registry)
    return [
        out.to_numpy() for out in model.execute(rng.standard_normal((5, DIM), dtype=np.float32))
    ]

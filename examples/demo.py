"""Builds a graph, runs it, and checks two backends against it: one sound, one subtly wrong."""

from pathlib import Path

import numpy as np
import onnx

from refgraph.backends.adapters import for_onnxruntime
from refgraph.check import check
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import BufferType, DeviceRef, Graph, TensorType, ops

CPU = DeviceRef.CPU()
WIDTH, STEPS, LAYERS = 16, 4, 2


def build() -> Graph:
    """One decoding step of a tiny transformer. Its layers share a subgraph that writes a cache."""
    cache = BufferType(DType.float32, [STEPS, WIDTH], CPU)
    token = TensorType(DType.float32, [1, WIDTH], CPU)
    position = TensorType(DType.int64, [], CPU)
    matrix = TensorType(DType.float32, [WIDTH, WIDTH], CPU)

    with Graph("decode", input_types=[token, position, *[cache] * LAYERS]) as graph:
        with graph.add_subgraph("layer", input_types=[token, position, cache]) as layer:
            x, now, kv = layer.inputs[0].tensor, layer.inputs[1].tensor, layer.inputs[2].buffer
            key, mix = (
                ops.constant_external(n, matrix, is_placeholder=True) for n in ("key", "mix")
            )
            ops.buffer_store_slice(kv, (x @ key)[0], [now])
            seen = ops.buffer_load(kv)
            visible = ops.range(0, STEPS, dtype=DType.int64, device=CPU) <= now
            attention = ops.softmax(ops.where(visible, x @ seen.T / 4, -1e9))
            layer.output(x + ops.gelu(attention @ seen @ mix))

        x, now, *caches = graph.inputs
        for i, kv in enumerate(caches):
            (x,) = ops.call(layer, x, now, kv, prefix=f"layers.{i}.")
        graph.output(x)
    return graph


def hasty_backend(model: onnx.ModelProto, feeds: dict) -> list:
    """onnxruntime, but with GELU's tanh approximation, which is off by less than 0.001."""
    for body in (model.graph, *model.functions):
        for node in body.node:
            if node.op_type == "Gelu":
                node.ClearField("attribute")
                node.attribute.append(onnx.helper.make_attribute("approximate", "tanh"))
    return for_onnxruntime.prepare(model)(feeds)


def main() -> None:
    random = np.random.default_rng(0)
    graph = build()
    weights = {
        f"layers.{i}.{name}": random.standard_normal((WIDTH, WIDTH), np.float32) / 4
        for i in range(LAYERS)
        for name in ("key", "mix")
    }

    print("1. Three decoding steps on the reference interpreter\n")
    model = InferenceSession().load(graph, weights_registry=weights)
    caches = [np.zeros((STEPS, WIDTH), np.float32) for _ in range(LAYERS)]
    token = random.standard_normal((1, WIDTH), np.float32)
    for step in range(STEPS - 1):
        token = model.execute(token, np.array(step), *caches)[0].to_numpy()
        filled = caches[0].any(axis=1).sum()
        print(f"step {step}: {token[0, :4].round(4)} ...  cache rows filled: {filled}")

    feeds = {f"input{i}": x for i, x in enumerate([token, np.array(STEPS - 1), *caches])}
    print("\n2. The next step on onnxruntime, with no tolerance given\n")
    print(sound := check(graph, feeds, weights=weights, backend="onnxruntime"))

    print("\n3. The same on a backend that approximates GELU\n")
    out = Path("build", "findings")
    print(faulty := check(graph, feeds, weights=weights, backend=hasty_backend, out=out))

    if (sound.verdict, faulty.verdict) != ("conforms", "violation"):
        raise SystemExit("these are not the verdicts that the demo expects")


if __name__ == "__main__":
    main()

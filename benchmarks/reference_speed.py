"""The reference interpreter's time beside its peers', as ratios within one run.

python benchmarks/reference_speed.py
"""

import os
import statistics
import time
from collections.abc import Callable

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnx.reference import ReferenceEvaluator

import refgraph

# Twenty nodes of the kinds that a small exported model has.
SMALL = """<ir_version: 10, opset_import: ["" : 21]>
g (float[2,8] x) => (float[2,4] y)
  <float[8,4] w = {%s}, float[4] b = {1, 2, 3, 4}, float two = {2}, float eps = {0.001},
   int64[1] last = {-1}, int64[2] flat = {1, 8}, int64[2] back = {2, 4}, int64[2] swap = {1, 0}> {
  a = MatMul(x, w)        c = Add(a, b)       d = Relu(c)          e = ReduceMean(d, last)
  f = Sub(d, e)           h = Pow(f, two)     i = ReduceMean(h, last)
  j = Add(i, eps)         k = Sqrt(j)         l = Div(f, k)        m = Reshape(l, flat)
  n = Tanh(m)             o = Reshape(n, back)                     p = Transpose(o)
  q = Sigmoid(p)          r = Transpose(q)    s = Gather(r, swap)  t = Mul(s, l)
  u = Neg(t)              y = Softmax(u)
}""" % ", ".join(str(i % 7 - 3) for i in range(32))  # noqa: UP031  # the text is full of braces


def compare(work: str, peer: str, ours: Callable, theirs: Callable, rounds: int) -> None:
    """Takes turns, so that a drift in the machine's speed hits both alike."""
    np.testing.assert_allclose(ours()[0], theirs()[0], rtol=1e-3, atol=1e-4)
    times: dict[Callable, list[float]] = {ours: [], theirs: []}
    for _ in range(rounds):
        for run, taken in times.items():
            start = time.perf_counter()
            run()
            taken.append(time.perf_counter() - start)
    a, b = (1000 * statistics.median(taken) for taken in times.values())
    print(f"{work:<24} reference {a:8.2f} ms   {peer:<15}{b:8.2f} ms   ratio {a / b:.2f}")


def small_graph() -> None:
    data = onnx.parser.parse_model(SMALL).SerializeToString()
    feeds = {"x": np.random.default_rng(0).standard_normal((2, 8), np.float32)}
    compare(
        "load and run 20 nodes",
        "onnxruntime",
        lambda: refgraph.compile(onnx.load_from_string(data)).run(feeds),
        lambda: onnxruntime.InferenceSession(data).run(None, feeds),
        rounds=300,
    )


def minilm() -> None:
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    model, peer = refgraph.compile(path), ReferenceEvaluator(onnx.load(path))
    compare(
        "MiniLM 1x128",
        "onnx.reference",
        lambda: model.run(feeds),
        lambda: peer.run(None, feeds),
        rounds=9,
    )


if __name__ == "__main__":
    small_graph()
    minilm()

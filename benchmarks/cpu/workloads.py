"""The models to time, and what they are fed."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import derived
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from refgraph.onnx.files import locate

PIPER = "hf:rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


class Workload(NamedTuple):
    model: Path | onnx.ModelProto
    feeds: dict
    """Of the first call."""
    following: Callable | None = None
    """From a call's number and the outputs of the one before, its feeds; None after the last.
    Without this, the first call is repeated."""
    tolerance: float = 1e-3
    """How far a peer's first output may be from ours, relative to the largest element."""
    peers: tuple[str, ...] = ("onnxruntime", "OpenVINO", "onnx.reference")
    threads: int | None = None
    streams_weights: bool = False
    """Each call reads all the weights once, and does little else."""


class _Builder:
    def __init__(self):
        self.random, self.nodes, self.weights = np.random.default_rng(0), [], []

    def __call__(self, op, *inputs, **attributes):
        names = [x if isinstance(x, str) else self._weight(x) for x in inputs]
        self.nodes.append(helper.make_node(op, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _weight(self, values):
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
        return name

    def finish(self, shape, output):
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
        y = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "g", [x], [y], self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        feeds = {"x": self.random.standard_normal(shape, np.float32)}
        return Workload(onnx.shape_inference.infer_shapes(model), feeds)


def _text(batch, tokens):
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, tokens))
    return {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}


def minilm(batch, tokens):
    return Workload(derived.minilm(), _text(batch, tokens))


def narrow_minilm(file, tolerance):
    return Workload(file(), _text(1, 128), tolerance=tolerance, peers=("onnxruntime",))


def sentences():
    """One of each length from 4 to 103 tokens, in no order."""
    texts = [_text(1, length) for length in np.random.default_rng(0).permutation(100) + 4]

    def following(call, _):
        return texts[call] if call < len(texts) else None

    return Workload(derived.minilm(), texts[0], following, peers=("onnxruntime", "OpenVINO"))


def decoding(file, tolerance):
    """A prompt of 16 tokens and then 64 steps, each with the cache that the one before gave. The
    tokens are fixed, so that all runtimes do the same work."""
    file, prompt, steps = file(), 16, 64
    inputs = onnx.load(file, load_external_data=False).graph.input
    caches = [x.name for x in inputs if x.name.startswith("past")]
    ids = np.random.default_rng(0).integers(100, 40000, (1, prompt + steps))

    def feeds(start, stop, arrays):
        text = {"input_ids": ids[:, start:stop], "attention_mask": np.ones((1, stop), np.int64)}
        return text | dict(zip(caches, arrays, strict=True))

    def following(call, outputs):
        return feeds(prompt + call - 1, prompt + call, outputs[1:]) if call <= steps else None

    first = feeds(0, prompt, [np.zeros((1, 3, 0, 64), np.float32)] * len(caches))
    return Workload(file, first, following, tolerance, ("onnxruntime",), streams_weights=True)


def lstm():
    """100 steps of one sequence, from 128 features to 256."""
    add = _Builder()
    w, r, b = (add.random.normal(0, 0.06, (1, *x)) for x in ((1024, 128), (1024, 256), (2048,)))
    return add.finish([100, 1, 128], add("LSTM", "x", w, r, b, hidden_size=256))._replace(threads=1)


def piper():
    """100 phonemes, or three seconds of speech. Without noise, so that all engines agree."""
    phonemes = np.random.default_rng(0).integers(3, 120, (1, 100))
    feeds = {"input": phonemes, "input_lengths": np.array([100]), "scales": np.float32([0, 1, 0])}
    return Workload(locate(PIPER), feeds)


def resnet18():
    """With random weights, and its batch norms as nodes of their own."""
    add = _Builder()

    def layer(x, channels, maps, size, stride):
        w = add.random.normal(0, (channels * size * size) ** -0.5, (maps, channels, size, size))
        y = add("Conv", x, w, strides=[stride] * 2, pads=[size // 2] * 4)
        scale, bias, mean, variance = add.random.uniform(0.8, 1.2, (4, maps))
        return add("BatchNormalization", y, scale, bias - 1, mean - 1, variance)

    x = add("Relu", layer("x", 3, 64, 7, 2))
    x, channels = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for maps in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = maps // channels
        y = layer(add("Relu", layer(x, channels, maps, 3, stride)), maps, maps, 3, 1)
        x = add("Relu", add("Add", y, x if stride == 1 else layer(x, channels, maps, 1, stride)))
        channels = maps
    x = add("Flatten", add("GlobalAveragePool", x))
    y = add("Gemm", x, add.random.normal(0, 0.04, (1000, 512)), np.zeros(1000), transB=1)
    return add.finish([1, 3, 224, 224], y)


def elementwise():
    add = _Builder()
    x = add("Tanh", add("Add", add("Mul", "x", 0.5), 0.1))
    x = add("Sigmoid", add("Sub", add("Mul", x, "x"), 0.3))
    x = add("Sqrt", add("Abs", add("Add", x, "x")))
    return add.finish([2**24], add("Relu", add("Sub", add("Div", x, 1.5), "x")))


def tiny_nodes():
    """Each node needs its operand whole, so each gets a kernel of its own."""
    add, x = _Builder(), "x"
    for _ in range(1250):
        x = add("MatMul", x, np.linalg.qr(add.random.standard_normal((4, 4)))[0])
        x = add("Softmax", x, axis=0)
        x = add("MatMul", 2 * np.linalg.qr(add.random.standard_normal((4, 4)))[0], x)
        x = add("LogSoftmax", x, axis=0)
    return add.finish([4, 4], x)


WORKLOADS = {
    "MiniLM 1x16": partial(minilm, 1, 16),
    "MiniLM 1x128": partial(minilm, 1, 128),
    "MiniLM 8x128": partial(minilm, 8, 128),
    "MiniLM 3x77": partial(minilm, 3, 77),
    "MiniLM sentences": sentences,
    "MiniLM uint8": partial(narrow_minilm, derived.minilm_uint8, 0.1),
    "MiniLM 4-bit": partial(narrow_minilm, derived.minilm_four_bits, 1e-3),
    "MiniLM level 4": partial(narrow_minilm, derived.minilm_four_bits_level_4, 0.05),
    "MiniLM float16": partial(narrow_minilm, derived.minilm_float16, 0.01),
    "SmolLM2 float32": partial(decoding, derived.smollm_float32, 1e-3),
    "SmolLM2 4-bit": partial(decoding, derived.smollm_four_bits, 0.25),
    "LSTM": lstm,
    "ResNet-18": resnet18,
    "Piper": piper,
    "12 elementwise": elementwise,
    "5,000 tiny nodes": tiny_nodes,
}

"""The optimiser on exported models."""

import functools

import numpy as np
import pytest

import refgraph
from refgraph.data.generated_inputs import make_inputs
from refgraph.interpreter.limits import Limits
from refgraph.onnx import to_proto
from refgraph.oracle import judge
from refgraph.passes import upgrade_opset
from tests.models.test_speech import KOKORO, PIPER
from tests.passes.support import checked_model, optimised
from tests.support import onnxruntime_run

pytestmark = pytest.mark.models

load = functools.cache(refgraph.load)


@pytest.mark.parametrize(
    ("opset", "patterns", "most"),
    [(11, "default", 323), (23, "default", 200), (17, "default+onnxruntime", 200)],
)
def test_minilm(opset, patterns, most):
    old = load("hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
    new = optimised(upgrade_opset(old, opset), patterns=patterns)
    assert len(new.main.nodes) <= most
    assert any(node.domain for node in new.walk()) == ("onnxruntime" in patterns)
    assert [str(port.type) for port in new.main.inputs] == 3 * [
        "int64[batch_size, sequence_length]"
    ]
    model = checked_model(new)
    for batch, length in [(1, 1), (1, 9), (3, 4)]:
        feeds = make_inputs(old, {"batch_size": batch, "sequence_length": length}, 0, Limits())
        assert judge(old, feeds, onnxruntime_run(model, feeds)).verdict == "conforms"


def test_piper():
    old = load(f"hf:{PIPER}")
    new = optimised(old)
    assert len(new.main.nodes) <= 2702
    for length in (3, 40):
        feeds = {
            "input": np.random.default_rng(0).integers(3, 120, (1, length)),
            "input_lengths": np.array([length]),
            "scales": np.array([0, 1, 0], np.float32),  # the zeros silence both random draws
        }
        (found,), (expected,) = (onnxruntime_run(to_proto(one), feeds) for one in (new, old))
        assert np.linalg.norm(found - expected) < 2e-4 * np.linalg.norm(expected)


@pytest.mark.filterwarnings("ignore:STFT")
def test_kokoro():
    old = load(f"hf:{KOKORO}")
    new = optimised(old)
    assert len(new.main.nodes) <= 2255
    feeds = {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]),
        "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.array([1], np.float32),
    }
    (found,), (expected,) = (onnxruntime_run(to_proto(one), feeds) for one in (new, old))
    # Rounding changes the phases, and with them every sample, but not the length or the loudness.
    assert found.shape == expected.shape
    assert np.linalg.norm(found) == pytest.approx(np.linalg.norm(expected), rel=0.1)

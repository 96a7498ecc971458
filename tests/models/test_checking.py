"""The checker on real models: no false alarm, and each planted fault found."""

import numpy as np
import onnx
import pytest

from refgraph.check import assert_conforms, check
from refgraph.onnx.files import locate
from tests.check import planted

pytestmark = pytest.mark.models

MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
QUANTISED = "hf:Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"
PIPER = "hf:rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
KOKORO = "hf:onnx-community/Kokoro-82M-v1.0-ONNX/onnx/model.onnx"

SENTENCE = {"batch_size": 1, "sequence_length": 16}


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_minilm_conforms(backend, seed):
    dims = {"batch_size": 1 + seed % 2, "sequence_length": (16, 5, 1, 32, 9)[seed % 5]}
    report = assert_conforms(MINILM, backend=backend, dims=dims, seed=seed)
    # OpenVINO fuses each norm and GELU although their inner values are shown, so the last nodes of
    # those 19 patterns do not follow from what it shows.
    assert report.nodes_total - report.nodes_judged <= (19 if backend == "openvino" else 0)


@pytest.mark.parametrize("layer", range(6))
@pytest.mark.parametrize("style", planted.STYLES)
@pytest.mark.parametrize("fault", planted.FAULTS)
def test_a_fault_planted_in_minilm_is_found(fault, style, layer, tmp_path):
    model, kind = onnx.load(locate(MINILM)), planted.FAULTS[fault]
    sites = planted.matches(model.graph, kind)
    places = [i for i, site in enumerate(sites) if f"layer.{layer}/" in site[0].name]
    backend, name, pattern = planted.plant(model, kind, style, places[-1 - layer % len(places)])
    report = check(MINILM, backend=backend, dims=SENTENCE, seed=layer, out=tmp_path)
    assert report.verdict == "violation", report
    assert report.node.name in (pattern if style == "fused" else [name])
    # A backend that spoils the n-th node of a kind is right on any model with fewer.
    kin = [node.name for node in model.graph.node if node.op_type == kind.pattern[kind.main]]
    assert report.reproducer_nodes <= (kin.index(name) + 1 if style == "position" else 10)


SPEECH = {
    PIPER: {
        "input": np.random.default_rng(0).integers(3, 120, (1, 30)),
        "input_lengths": np.array([30]),
        "scales": np.array([0.667, 1, 0.8], np.float32),
    },
    KOKORO: {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]),
        "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.array([1], np.float32),
    },
}


@pytest.mark.filterwarnings("ignore:.*STFT")
@pytest.mark.parametrize("model", [QUANTISED, PIPER, KOKORO], ids=["quantised", "piper", "kokoro"])
def test_a_hard_model_is_judged_node_by_node(model):
    how = {"feeds": SPEECH[model]} if model in SPEECH else {"dims": SENTENCE}
    report = check(model, backend="onnxruntime", **how)
    assert report.verdict == "conforms", report
    assert report.nodes_judged >= 0.99 * report.nodes_total

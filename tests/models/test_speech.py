"""Two speech synthesisers, which between them use most of the window and signal operators."""

import numpy as np
import onnx
import pytest

import refgraph
from refgraph.onnx import hub
from tests.support import onnxruntime_run

pytestmark = pytest.mark.models

PIPER = "rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX/onnx/model.onnx"


def test_piper_agrees_with_onnxruntime():
    feeds = {
        "input": np.random.default_rng(0).integers(3, 120, (1, 60)),
        "input_lengths": np.array([60]),
        "scales": np.array([0, 1, 0], np.float32),  # the zeros silence both random draws
    }
    (audio,) = refgraph.compile(f"hf:{PIPER}").run(feeds)
    (expected,) = onnxruntime_run(onnx.load(hub.download(PIPER)), feeds)
    assert audio.shape == expected.shape
    assert np.linalg.norm(audio - expected) < 2e-4 * np.linalg.norm(expected)


def test_kokoro_runs_with_a_warning():
    feeds = {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]]),
        "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.array([1], np.float32),
    }
    with pytest.warns(refgraph.RefgraphWarning, match="STFT") as caught:
        (audio,) = refgraph.compile(f"hf:{KOKORO}").run(feeds)
    assert len(caught) == 1
    # Rounding changes the phases, and with them every sample, so only the length can be compared.
    (expected,) = onnxruntime_run(onnx.load(hub.download(KOKORO)), feeds)
    assert audio.shape == expected.shape
    assert np.isfinite(audio).all() and audio.any()

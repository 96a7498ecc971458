"""The cpu engine on real models."""

import numpy as np
import pytest

import refgraph
from refgraph.check import check
from refgraph.engine.model import record
from refgraph.onnx.files import locate
from tests.engine.support import assert_on_kernels, judged, kernels_of
from tests.models.test_checking import KOKORO, MINILM, PIPER, QUANTISED, SPEECH

pytestmark = pytest.mark.models

IDS = np.random.default_rng(0).integers(1000, 30000, (2, 19))
TOKENS = {"input_ids": IDS, "attention_mask": np.int64(IDS > 5000), "token_type_ids": 0 * IDS}


def test_minilm_is_one_segment_of_fused_kernels():
    recording = judged(MINILM, TOKENS)
    assert_on_kernels(recording)
    kinds = [kind for kind, _ in kernels_of(recording)]
    assert len(recording.segments) == 1
    assert (kinds.count("matmul"), kinds.count("attention")) == (36, 6) and len(kinds) < 60


def test_piper_with_its_noise_agrees_with_the_reference():
    recording = record(refgraph.compile(locate(PIPER), "cpu"), SPEECH[PIPER], seed=3)
    (expected,) = refgraph.compile(locate(PIPER)).run(SPEECH[PIPER], seed=3)
    assert all(segment.compiled for segment in recording.segments)
    np.testing.assert_allclose(recording.outputs[0], expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.filterwarnings("ignore:.*STFT")
@pytest.mark.parametrize("model", [QUANTISED, KOKORO], ids=["quantised", "kokoro"])
def test_an_ill_conditioned_model_is_right_node_by_node(model):
    report = check(model, SPEECH.get(model, TOKENS), backend="refgraph-cpu")
    assert report.verdict in ("conforms", "inconclusive"), report
    assert report.nodes_judged >= 0.99 * report.nodes_total

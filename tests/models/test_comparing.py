"""`compare` on real models and real conversions."""

import json
from functools import cache

import numpy as np
import onnx
import pytest

import refgraph
from refgraph.check import compare
from refgraph.cli import main
from refgraph.onnx.files import locate
from tests.compare import conversions as c

pytestmark = pytest.mark.models

MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"


@cache
def minilm(form=None):
    return quantised(form) if form else onnx.load(locate(MINILM))


def quantised(form, **options):
    return c.quantised(minilm(), form, [c.tokens(seed) for seed in range(4)], **options)


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_half_the_error_of_quantised_minilm(form):
    a, b, feeds = minilm(), minilm(form), c.tokens()
    error = c.error_on_onnxruntime(a, b, feeds)
    report = compare(a, b, feeds, within=error / 2)
    assert report.error == pytest.approx(error, rel=0.15)
    again = quantised(form, nodes_to_exclude=list(report.keep))
    assert c.error_on_onnxruntime(a, again, feeds) <= error / 2
    if form == "dynamic":
        assert report.causes[0].name == "/encoder/layer.0/output/dense/MatMul"
        assert len(report.keep) <= 12


@pytest.mark.parametrize("place", range(10))
def test_one_coarser_layer_of_minilm_is_ranked_first(place):
    a = minilm()
    weights = {x.name for x in a.graph.initializer}
    layers = [x for x in a.graph.node if x.op_type == "MatMul" and x.input[1] in weights]
    layer = layers[np.random.default_rng(0).permutation(len(layers))[place]]
    b = c.with_rounded_weights(a, {x.input[1]: 4 if x is layer else 8 for x in layers})
    b = c.renamed(b) if place % 2 else b
    assert compare(a, b, c.tokens()).causes[0].name == layer.name


def test_minilm_in_four_bits():
    a, b, feeds = minilm(), c.in_four_bits(minilm()), c.tokens()
    error = c.error_on_onnxruntime(a, b, feeds)
    report = compare(a, b, feeds, within=0.7 * error)
    assert report.error == pytest.approx(error, rel=0.15)
    assert [cause.op_type for cause in report.causes] == ["MatMul"] * 36
    again = c.in_four_bits(a, nodes_to_exclude=list(report.keep))
    assert c.error_on_onnxruntime(a, again, feeds) <= 0.7 * error


@pytest.mark.parametrize("keep_io_types", [True, False])
def test_a_healthy_float16_minilm(keep_io_types, tmp_path):
    onnx.save(c.in_float16(minilm(), keep_io_types), half := tmp_path / "half.onnx")
    dims = "--dim=batch_size=2", "--dim=sequence_length=24"
    assert main(["compare", MINILM, str(half), *dims, "--json", str(tmp_path / "r.json")]) == 0
    assert 0 < json.loads((tmp_path / "r.json").read_text())["error"] < 0.01


def test_the_encoder_of_flan_t5_overflows_float16(tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.t5 = transformers.T5EncoderModel.from_pretrained("google/flan-t5-small")

        def forward(self, ids, mask):
            return self.t5(input_ids=ids, attention_mask=mask).last_hidden_state

    tokenizer = transformers.AutoTokenizer.from_pretrained("google/flan-t5-small")
    texts = ["Translate to German: The house is wonderful.", "What is the boiling point of water?"]
    given = tokenizer(texts, padding=True, return_tensors="pt")
    given = {"ids": given.input_ids, "mask": given.attention_mask}
    file = tmp_path / "encoder.onnx"
    torch.onnx.export(
        Encoder().eval(), (*given.values(),), file, input_names=list(given), dynamo=False
    )
    a, feeds = onnx.load(file), {name: x.numpy() for name, x in given.items()}

    report = compare(a, feeds=feeds, precision="float16", within=0.01)
    assert report.verdict == "overflow" and report.overflows[0].op_type == "Pow"
    assert any(one.op_type == "MatMul" and one.value > 1e5 for one in report.overflows)
    half = c.in_float16(a, keep=report.keep)
    x, y = (refgraph.compile(model).run(feeds)[0] for model in (a, half))
    assert np.linalg.norm(y - x) < 0.01 * np.linalg.norm(x)
    assert len(report.keep) < len(a.graph.node) / 8

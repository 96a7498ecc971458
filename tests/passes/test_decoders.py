"""A decoder's layer becomes one Attention and two RotaryEmbedding, and keeps its meaning."""

from collections import Counter

import numpy as np
import pytest

from refgraph.oracle import judge
from refgraph.passes import OptimizationOptions, optimize
from refgraph.passes.patterns import RotaryEmbeddingPattern
from tests.passes.decoders import Decoder
from tests.passes.support import assert_same_meaning, checked_model, ops, optimised, results
from tests.support import onnxruntime_run

DECODERS = {
    "step": Decoder(),
    "eager": Decoder(eager=True),
    "prompt": Decoder(past=None),
    "ungrouped": Decoder(heads=3, shared=3),
    "one shared head": Decoder(heads=3, shared=1),
    "one sample": Decoder(batch=1),
    "one token": Decoder(batch=1, steps=1),
    "static": Decoder(batch=2, steps=3, past=2, padded=False),
    "static token": Decoder(batch=1, steps=1, past=5),
    "float16": Decoder(dtype="float16"),
    "eager float16": Decoder(dtype="float16", eager=True),
    "causal": Decoder(fill=-np.inf, padded=False),
    "opset 24": Decoder(opset=24, fill=-np.inf),
}


def the_attention(program):
    (node,) = (node for node in program.walk() if node.op == "Attention")
    return node


@pytest.mark.parametrize("decoder", DECODERS.values(), ids=DECODERS)
def test_a_layer_is_fused(decoder):
    old, feeds = decoder.program(), decoder.feeds()
    new = optimised(old)
    counts, node = Counter(ops(new)), the_attention(new)
    assert counts["RotaryEmbedding"] == 2 and not counts["Softmax"]
    assert node.attributes["kv_num_heads"] == decoder.shared
    if decoder.past is not None:
        assert node.inputs[4:] == ("k", "v") and not counts["Transpose"]
    assert assert_same_meaning(old, new, feeds) == "conforms"
    assert judge(old, feeds, onnxruntime_run(checked_model(new), feeds)).verdict == "conforms"


@pytest.mark.parametrize("sizes", [(1, 1, 0), (1, 2, 0), (3, 1, 4)])
def test_other_sizes(sizes):
    old = Decoder().program()
    assert assert_same_meaning(old, optimised(old), Decoder().feeds(*sizes)) == "conforms"


@pytest.mark.parametrize("past", ["past", None])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_the_guard_against_nan_is_kept_exactly(past, value):
    decoder = Decoder(past=past)
    old = decoder.program()
    new = optimised(old)
    for name in ["x", "k", "v"] if past else ["x"]:
        feeds = decoder.feeds()
        feeds[name].flat[1] = value
        np.testing.assert_allclose(results(new, feeds)[0], results(old, feeds)[0], atol=1e-5)


def test_the_guard_can_be_dropped():
    old = Decoder().program()
    assert "IsNaN" in ops(optimised(old))
    assert "IsNaN" not in ops(optimised(old, patterns="default+AttentionWithoutGuard"))


@pytest.mark.parametrize("fill", [None, -np.inf])
@pytest.mark.parametrize("eager", [False, True])
def test_a_query_at_padding_gets_what_it_got_on_onnxruntime(eager, fill):
    decoder = Decoder(eager=eager, fill=fill)
    old, feeds = decoder.program(), decoder.feeds(past=0)
    feeds["real"][0, 0] = False
    found = onnxruntime_run(checked_model(optimised(old)), feeds)[0]
    np.testing.assert_allclose(found, results(old, feeds)[0], atol=1e-5)


@pytest.mark.parametrize(
    ("decoder", "causal"),
    [
        (Decoder(fill=-np.inf, padded=False), True),
        (Decoder(fill=-np.inf, padded=False, past=None), True),
        (Decoder(fill=-np.inf, padded=False, batch=1, steps=3, past=2), True),
        (Decoder(fill=-np.inf), False),
        (Decoder(padded=False), False),
    ],
)
def test_only_a_mask_that_hides_for_certain_becomes_is_causal(decoder, causal):
    old = decoder.program()
    new = optimised(old)
    assert bool(the_attention(new).attributes.get("is_causal")) == causal
    assert assert_same_meaning(old, new, decoder.feeds()) == "conforms"


@pytest.mark.parametrize("opset", [21, 23])
def test_with_onnxruntimes_operators(opset):
    decoder = Decoder(opset=opset, eager=True)
    old, feeds = decoder.program(), decoder.feeds()
    new = optimised(old, patterns="default+onnxruntime")
    counts = Counter((node.domain, node.op) for node in new.walk())
    domain, op = ("", "Attention") if opset == 23 else ("com.microsoft", "MultiHeadAttention")
    assert (counts[domain, op], counts[domain, "RotaryEmbedding"]) == (1, 2)
    assert assert_same_meaning(old, new, feeds) == "conforms"
    assert judge(old, feeds, onnxruntime_run(checked_model(new), feeds)).verdict == "conforms"


def test_each_rewrite_of_a_layer_can_be_verified():
    options = OptimizationOptions(constant_folding=True, verifies=True)
    titles = {entry["pattern"] for entry in optimize(Decoder().program(), options).report}
    assert {"check_pattern", "apply_AttentionCachePattern"} <= titles
    assert "check_pattern_inconclusive" not in titles


def test_a_pattern_with_a_verbosity_speaks_alone(capsys):
    old = Decoder().program()
    for patterns in (["default", RotaryEmbeddingPattern(verbose=10)], ["default"]):
        assert ops(optimised(old, patterns=patterns)).count("RotaryEmbedding") == 2
        lines = capsys.readouterr().out.splitlines()
        assert sum("rewrite" in line for line in lines) == 2 * (len(patterns) - 1)
        assert all("RotaryEmbedding " in line for line in lines)

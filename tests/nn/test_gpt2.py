"""`examples/gpt2.py`, against GPT-2 in plain NumPy."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

gpt2 = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples" / "gpt2.py")))


def plain_logits(model, tokens):
    """All positions at once, in float64 and without a cache."""
    state = {name: x.to_numpy().astype(np.float64) for name, x in model.state_dict().items()}

    def dense(x, name):
        return x @ state[f"{name}.weight"].T + state[f"{name}.bias"]

    def norm(x, name):
        scaled = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return scaled * state[f"{name}.weight"] + state[f"{name}.bias"]

    def attend(q, k, v):
        weights = np.tril(np.exp(q @ k.T / np.sqrt(q.shape[1])))
        return weights / weights.sum(1, keepdims=True) @ v

    x = state["wte.weight"][tokens] + state["wpe.weight"][: len(tokens)]
    for layer in (f"h.{i}" for i in range(model.config.n_layer)):
        qkv = np.hsplit(dense(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn"), 3)
        heads = map(attend, *(np.hsplit(part, model.config.n_head) for part in qkv))
        x = x + dense(np.hstack(list(heads)), f"{layer}.attn.c_proj")
        h = dense(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
        h = h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
        x = x + dense(h, f"{layer}.mlp.c_proj")
    return norm(x, "ln_f") @ state["wte.weight"].T


def tiny(layers):
    model, rng = gpt2.GPT2(gpt2.Config(11, 8, 12, 3, layers)), np.random.default_rng(0)
    shapes = {name: x.shape.static_dims for name, x in model.raw_state_dict().items()}
    model.load_state_dict({k: np.float32(rng.normal(0, 0.5, x)) for k, x in shapes.items()})
    return model


def test_decoding_with_the_cache_agrees_with_numpy():
    model, tokens = tiny(3), [3, 1, 4, 1, 5, 9]
    decoder = gpt2.Decoder(model, capacity=6)
    found = np.concatenate([decoder.feed(part) for part in (tokens[:3], tokens[3:4], tokens[4:])])
    np.testing.assert_allclose(found, plain_logits(model, tokens), atol=1e-5)
    with pytest.raises(ValueError, match="out of range"):
        decoder.feed([2])


def test_62_layers_have_one_body():
    model = tiny(62)
    program = model.trace(*model.input_types(4)).to_program()
    (body,) = program.functions
    assert sum(node.callee == body for node in program.main.nodes) == 62


@pytest.mark.models
def test_distilgpt2_agrees_with_numpy_and_continues_a_text(capsys):
    model, tokens = gpt2.load_pretrained("distilbert/distilgpt2"), [464, 2068, 7586, 21831]
    found = gpt2.Decoder(model, capacity=4).feed(tokens)
    np.testing.assert_allclose(found, plain_logits(model, tokens), atol=1e-3)
    gpt2.main(["The quick brown fox", "--tokens", "8"])
    # PyTorch's greedy continuation.
    assert capsys.readouterr().out == "The quick brown foxes are a common sight in the wild\n"

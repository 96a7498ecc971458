"""`examples/llama.py`, against a Llama in plain NumPy and against `transformers`."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from refgraph.engine import InferenceSession

llama = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples" / "llama.py")))
CONFIG = llama.Config(11, 24, 10, 3, 6, 2, 64, 1e-5, 100.0)


def plain_logits(model, tokens):
    """All positions at once, in float64 and without a cache."""
    state = {name: x.to_numpy().astype(np.float64) for name, x in model.state_dict().items()}

    def norm(x, weight):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * weight

    def turned(head):
        angles = np.outer(range(len(tokens)), [1, 100**-0.5])
        return (head[:, :2] + 1j * head[:, 2:]) * np.exp(1j * angles)

    def attend(q, k, v):
        weights = np.tril(np.exp((turned(q) @ turned(k).conj().T).real / 2))
        return weights / weights.sum(1, keepdims=True) @ v

    x = state["embed_tokens.weight"][tokens]
    for i in range(3):
        w = {name.split(".")[-2]: one.T for name, one in state.items() if f".{i}." in name}
        h = norm(x, w["input_layernorm"])
        q, k, v = (np.hsplit(h @ w[f"{n}_proj"], c) for n, c in zip("qkv", (6, 2, 2), strict=True))
        x = x + np.hstack([attend(q[j], k[j // 3], v[j // 3]) for j in range(6)]) @ w["o_proj"]
        h = norm(x, w["post_attention_layernorm"])
        gate = h @ w["gate_proj"]
        x = x + (gate / (1 + np.exp(-gate)) * (h @ w["up_proj"])) @ w["down_proj"]
    return norm(x, state["norm.weight"]) @ state["embed_tokens.weight"].T


@pytest.fixture
def tiny():
    model, rng = llama.Llama(CONFIG, capacity=6), np.random.default_rng(0)
    shapes = {name: x.shape.static_dims for name, x in model.raw_state_dict().items()}
    model.load_state_dict({k: np.float32(rng.normal(0, 0.5, x)) for k, x in shapes.items()})
    return model


def calls_of_the_one_body(model):
    program = model.trace(*model.input_types()).to_program()
    (body,) = program.functions
    return sum(node.callee == body for node in program.main.nodes)


@pytest.mark.parametrize("engine", ["reference", "cpu"])
def test_decoding_with_the_cache_agrees_with_numpy(tiny, engine):
    tokens = np.array([3, 1, 4, 1, 5, 9])
    expected = plain_logits(tiny, tokens)
    compiled = tiny.compile(*tiny.input_types(), session=InferenceSession(engine=engine))
    caches = [np.zeros(tiny.cache_shape, np.float32) for _ in range(3)]
    for start, stop in ((0, 3), (3, 4), (4, 6)):
        (logits,) = compiled(tokens[start:stop], start, *caches)
        np.testing.assert_allclose(logits.to_numpy()[0], expected[stop - 1], atol=2e-5)
    with pytest.raises(ValueError, match="out of range"):
        compiled(tokens[:1], 6, *caches)


def test_generating_picks_the_likeliest_tokens_with_one_body(tiny):
    text = [3, 1, *llama.generate(tiny, [3, 1], 4, "cpu")]
    assert plain_logits(tiny, text).argmax(1).tolist()[1:-1] == text[2:]
    assert calls_of_the_one_body(tiny) == 3


@pytest.mark.models
@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        # The greedy tokens of transformers 5.27.1 on PyTorch 2.13, in float32.
        (
            "504 3575 282 4649 314",
            "260 3575 282 260 1798 30 198 198 504 3575 282 4649 314 260 3575 282 260 1798 30 198",
        ),
        (
            "1604 3987 46477 24 94 727",
            "472 585 304 1758 216 32 42 448 1003 216 32 472 4698 304 1758 216 33 42 448 1003",
        ),
        (
            "22007 6463 314",
            "260 3075 338 6650 260 2591 284 260 8872 1592 30 198 198 504 8872 314 253 8304 282 260",
        ),
    ],
    ids=["capital", "fibonacci", "gravity"],
)
def test_smollm2_gives_the_tokens_of_transformers(prompt, expected):
    prompt, expected = ([int(token) for token in text.split()] for text in (prompt, expected))
    model = llama.load_pretrained("HuggingFaceTB/SmolLM2-135M", len(prompt) + 20)
    assert list(llama.generate(model, prompt, 20, "cpu")) == expected
    assert calls_of_the_one_body(model) == 30

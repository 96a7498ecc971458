"""New sizes compile nothing, a token waits twice, and large operators stay on the device."""

import numpy as np
import pytest

import refgraph
from benchmarks.cuda import cnns, decoders, encoders, host
from benchmarks.cuda.idle import idle_device
from refgraph.driver import gpus
from refgraph.engine.cuda import libraries
from refgraph.engine.cuda.executable import Executable
from refgraph.engine.model import record
from refgraph.engine.planning.planner import Planner
from refgraph.ir import Node, Port, Program, Region
from refgraph.ir.values import Tensor
from refgraph.oracle import judge
from tests.cuda.support import Case, check, kinds_in, normal
from tests.nn.test_gpt2 import gpt2, plain_logits, tiny
from tests.support import parse

pytestmark = pytest.mark.usefixtures("compiled_afterwards")


def calls_of(monkeypatch, owner, name):
    """A list that gets the arguments of each call."""
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or function(*given))
    return calls


@pytest.mark.parametrize("work", [host.gpt2_tokens, host.onnx_tokens, host.sentences])
def test_after_the_first_call_nothing_is_planned_or_compiled(work, monkeypatch):
    with idle_device() as cupy:
        calls = work(2, 40)
        next(calls)
        assert cupy.counts.pop("compilations") == 1
        plans = calls_of(monkeypatch, Planner, "_plan")
        cupy.counts.clear()
        assert len(list(calls)) == 39
    assert (cupy.counts, plans) == ({"waits": 2 * 39}, [])


def test_gpt2_decodes_in_place(device):
    model, tokens = tiny(2), [3, 1, 4, 1, 5, 9]
    decoder = gpt2.Decoder(model, capacity=6, engine="cuda")
    found = [decoder.feed(part) for part in (tokens[:3], tokens[3:4], tokens[4:5])]
    if device:
        device.calls.clear()
    found.append(decoder.feed(tokens[5:]))
    if device:
        assert device.calls["synchronize"] == 2 and device.calls["download"] == 1
        assert not device.calls["compile"] and not device.calls["copy"]
    np.testing.assert_allclose(np.concatenate(found), plain_logits(model, tokens), atol=1e-5)
    with pytest.raises(ValueError, match="a slice is out of range"):
        decoder.feed([2])


def test_a_decoder_with_a_growing_cache_conforms_at_each_step(device):
    shape = decoders.Shape(2, heads=4, shared_heads=2, size=4, inner=8, words=20, positions=16)
    model = refgraph.compile(decoders.model(shape, decoders.weights(shape, np.float32)), "cuda")
    names, ids = decoders.cache_names(shape), gpus.to_gpu(np.int64([[3, 1, 4]]), 0)
    cache = [gpus.to_gpu(x, 0) for x in decoders.empty_cache(shape, np.float32)]
    for _ in range(4):
        feeds = {"ids": ids, **dict(zip(names, cache, strict=True))}
        ids, _, *cache = outputs = model.run(feeds)
        on_host = {name: gpus.to_host(x) for name, x in feeds.items()}
        assert judge(model.program, on_host, list(map(gpus.to_host, outputs))).verdict == "conforms"
    assert not device or (device.calls["compile"], device.calls["copy"]) == (1, 0)


def test_an_encoder_conforms_at_each_size(device):
    shape = encoders.Shape(layers=2, width=16, heads=2, inner=32, words=50, positions=40)
    model = refgraph.compile(encoders.model(shape, encoders.weights(shape)), "cuda")
    for size in [(2, 8), (1, 1), (3, 37)]:
        recording = record(model, feeds := encoders.inputs(shape, *size))
        assert judge(model.program, feeds, recording.outputs).verdict == "conforms"
        assert len(kinds_in(recording)) == 4 + 13 * shape.layers
    assert not device or device.calls["compile"] == 1


def test_a_network_of_the_benchmark_s_kind(device):
    model = cnns.model((2, 3), cnns.weights((2, 3)))
    check(device, [Case(model, {"images": normal((2, 3, 16, 13))})])


def planned(monkeypatch, model, **shapes):
    """The kinds of its kernels, its workspace in bytes, and the sizes that cuBLAS is given."""
    runs, products = calls_of(monkeypatch, Executable, "__call__"), []
    monkeypatch.setattr(libraries.Blas, "multiply", lambda *given: products.append(given[-1][2:5]))
    with idle_device() as cupy:
        memory = cupy.cuda.alloc(0)
        feeds = {name: cupy.ndarray(shape, np.float16, memory) for name, shape in shapes.items()}
        recording = record(refgraph.compile(model, "cuda"), feeds)
    assert [segment.compiled for segment in recording.segments] == [True]
    assert products and max(map(max, products)) < 2**31
    return kinds_in(recording), runs[0][0].workspace_bytes[0]


@pytest.mark.parametrize("dims", ["1, 32, 8192, 128", "batch, 32, steps, 128"])
@pytest.mark.parametrize(
    "body",
    [
        "y = Attention(q, k, v)",
        "y = Attention<is_causal=1>(q, k, v)",
        """t = Transpose<perm=[0, 1, 3, 2]>(k)  s = MatMul(q, t)  half = Mul(s, scale)
           p = Softmax(half)  y = MatMul(p, v)""",
    ],
    ids=["operator", "causal", "spelled out"],
)
def test_long_attention_stays_on_the_device_in_a_small_workspace(monkeypatch, dims, body):
    ports = ", ".join(f"float16[{dims}] {name}" for name in "qkv")
    model = parse(f"g ({ports}) => (y) <float16 scale = {{14336}}> {{ {body} }}", 23)
    kinds, workspace = planned(monkeypatch, model, **dict.fromkeys("qkv", (1, 32, 8192, 128)))
    assert kinds in (["kernel"], ["attention"]) and workspace < 2**29


@pytest.mark.parametrize(
    ("op", "x", "w"),
    [
        ("Conv", (1, 64, 4096, 4096), (64, 64, 3, 3)),
        ("ConvTranspose", (1, 64, 2048, 2048), (64, 64, 3, 3)),
        ("MatMul", (3, 2**20, 1024), (1024, 1024)),
    ],
)
def test_tensors_past_32_bits_stay_on_the_device_in_a_small_workspace(monkeypatch, op, x, w):
    ports = Port("x", Tensor(np.dtype("float16"), x)), Port("w", Tensor(np.dtype("float16"), w))
    main = Region("g", ports, (Node(op, ("x", "w"), ("y",), {}, "", 22),), (Port("y"),))
    kinds, workspace = planned(monkeypatch, Program(main, opsets={"": 22}), x=x, w=w)
    assert kinds in (["window"], ["matmul"]) and workspace < 2**29

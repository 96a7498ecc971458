"""PyTorch's own CUDA kernels against the oracle, for `make gpu`. Elsewhere the CPU's stand in."""

import os
from contextlib import ExitStack, contextmanager

import pytest
import torch
from torch import nn
from torch.nn import functional

import refgraph
from benchmarks.cuda import cnns, decoders, encoders
from refgraph.torch import assert_conforms, check

ON_A_GPU = os.environ.get("REFGRAPH_TEST_GPU") == "1"
DEVICE = "cuda" if ON_A_GPU else "cpu"
needs_a_gpu = pytest.mark.skipif(not ON_A_GPU, reason="it needs a GPU; see `make gpu`")


class Attention(nn.Module):
    def forward(self, q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def feed_forward():
    layers = nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64), nn.LayerNorm(64), nn.Softmax(-1)
    return nn.Sequential(*layers)


def convolutions():
    first = nn.Conv2d(32, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*first, nn.Conv2d(64, 64, 3, groups=64), nn.ConvTranspose2d(64, 8, 2, 2))


CASES = {
    "a long product": (lambda: nn.Linear(4096, 64), [(64, 4096)]),
    "a feed-forward layer": (feed_forward, [(4, 16, 64)]),
    "convolutions": (convolutions, [(2, 32, 16, 16)]),
    "attention": (Attention, [(1, 2, 64, 32)] * 3),
}


def on_the_device(name, dtype=torch.float32):
    torch.manual_seed(0)
    make, shapes = CASES[name]
    arguments = tuple(torch.randn(shape).to(DEVICE, dtype) for shape in shapes)
    return make().eval().to(DEVICE, dtype), arguments


@contextmanager
def switches(tf32):
    """Without the last two, cuBLAS may add up partial sums in 16 bits."""
    matmul = torch.backends.cuda.matmul
    wanted = [(matmul, "allow_tf32", tf32), (torch.backends.cudnn, "allow_tf32", tf32)]
    wanted += [(matmul, f"allow_{x}_reduced_precision_reduction", False) for x in ("fp16", "bf16")]
    with ExitStack() as stack:
        # Importing PyTorch's operator samples, as another test does, freezes these switches.
        stack.enter_context(torch.backends.__allow_nonbracketed_mutation())
        for owner, name, value in wanted:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    "kind",
    ["float32", *(pytest.param(x, marks=needs_a_gpu) for x in ("tf32", "float16", "bfloat16"))],
)
def test_pytorch_s_kernels_conform(name, kind):
    module, arguments = on_the_device(name, getattr(torch, kind, torch.float32))
    precision = "tf32" if kind == "tf32" else None
    with switches(tf32=bool(precision)):
        assert_conforms(module, arguments, backend="eager", precision=precision)


@needs_a_gpu
def test_tf32_is_a_violation_unless_it_is_declared():
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU has no TF32")
    with switches(tf32=True):
        assert check(*on_the_device("a long product"), backend="eager").verdict == "violation"


def test_the_benchmark_gives_both_sides_the_same_work():
    def assert_agree(module, shape, given, *inputs):
        model = refgraph.compile(module.model(shape, given))
        found = model.run({port.name: x for port, x in zip(model.inputs, inputs, strict=True)})
        expected = module.in_pytorch(shape, given, "cpu")(*map(torch.from_numpy, inputs))
        expected = list(expected) if isinstance(expected, tuple) else [expected]
        torch.testing.assert_close(list(map(torch.from_numpy, found)), expected)
        return found

    shape = encoders.Shape(layers=2, width=16, heads=2, inner=32, words=50, positions=8)
    assert_agree(encoders, shape, encoders.weights(shape), *encoders.inputs(shape, 2, 8).values())
    assert_agree(cnns, (2, 3), cnns.weights((2, 3)), torch.randn(2, 3, 16, 16).numpy())
    shape = decoders.Shape(2, heads=4, shared_heads=2, size=4, inner=8, words=20, positions=8)
    ids, cache = torch.tensor([[3, 1, 4]]).numpy(), decoders.empty_cache(shape, "float32")
    for _ in range(2):
        ids, _, *cache = assert_agree(decoders, shape, decoders.weights(shape, "f4"), ids, *cache)

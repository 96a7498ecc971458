"""Tensors that are made like another, or from the defaults."""

import numpy as np
from scipy import signal

from refgraph.driver import CPU, Accelerator
from refgraph.dtype import DType
from refgraph.experimental import Tensor, random
from refgraph.experimental import functional as F
from refgraph.experimental.tensor import defaults, defaults_like
from refgraph.trace import TensorLayout, compile


def test_hann_window():
    for periodic in (True, False):
        expected = signal.windows.hann(6, sym=not periodic)
        np.testing.assert_allclose(F.hann_window(6, periodic=periodic), expected, atol=1e-6)


def test_range_like_counts_along_a_symbolic_axis():
    run = compile(Tensor.range_like)(TensorLayout(DType.int32, [2, "n"], CPU()))
    found = run(np.ones((2, 3), np.int32)).to_numpy()
    np.testing.assert_array_equal(found, np.int32([[0, 1, 2]] * 2), strict=True)


def test_draws_like_a_tensor_follow_the_seed():
    like = Tensor.zeros([500], dtype=DType.float64, device=Accelerator())
    random.set_seed(2**63 + 1)
    assert random.seed().to_numpy().tolist() == [2**63 + 1]
    uniform, normal = F.uniform_like(like, (2, 3)), F.normal_like(like, 5, 0.1)
    assert uniform.type == normal.type == like.type
    assert abs(uniform.to(CPU()).to_numpy() - 2.5).max() <= 0.5
    assert abs(normal.to(CPU()).to_numpy().mean() - 5) < 0.02


def test_defaults_like_a_tensor():
    like = Tensor.zeros([1], dtype=DType.int16, device=Accelerator())
    with defaults_like(like):
        assert Tensor.ones([1]).type == like.type
        assert like.to(defaults()[1].devices[0]) is like
    assert defaults() == (DType.float32, CPU())

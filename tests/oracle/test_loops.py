"""Each compiled loop gives the bits of its plain twin."""

import copy
from inspect import isfunction

import numpy as np
import pytest

from refgraph.oracle import memory, noise, plain_loops

compiled = pytest.importorskip("refgraph._kernels.oracle_loops")

SPECIAL = [0.0, -0.0, 1.0, -1.0, 1 + 2**-30, 1e-40, 1e-320, 3e38, 1e39, 1e308, np.inf, -np.inf]


def arguments(name, random, length):
    def floats(dtype=np.float64):
        special = random.choice([*SPECIAL, np.nan], length)
        return np.where(random.random(length) < 0.6, special, random.normal(size=length)).astype(
            dtype
        )

    def truths():
        return random.random(length) < 0.5

    out = np.zeros(length)
    return {
        "displace": lambda: (floats(), floats(np.float32), abs(floats()), 3.4e38, out),
        "sum_radius": lambda: (abs(floats()), floats(), 0.3, 1.7, out),
        "mark_outside": lambda: (floats(np.float32), floats(), abs(floats()), 4, truths()),
        "take_in": lambda: (floats(), floats(), truths(), floats(), floats(), truths(), out + 1),
        "covered": lambda: (floats(), abs(floats()), 8, floats(), floats(), truths()),
        "largest_gaps": lambda: (floats(), floats()),
    }[name]()


def bits(x):
    x = np.asarray(np.nan if x is None else x, float)
    return np.where(np.isnan(x), np.nan, x).tobytes()


@pytest.mark.parametrize("name", [name for name, x in vars(plain_loops).items() if isfunction(x)])
def test_a_loop_has_the_results_of_its_twin(name):
    random = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        for length in (0, *[1] * 300, 2, 3, 7, 64, 5001):
            ours = arguments(name, random, length)
            twins = copy.deepcopy(ours)
            got, due = getattr(compiled, name)(*ours), getattr(plain_loops, name)(*twins)
            assert list(map(bits, (got, *ours))) == list(map(bits, (due, *twins)))


def test_a_loop_refuses_arrays_of_two_lengths():
    with pytest.raises(ValueError, match="differ in length"):
        compiled.largest_gaps(np.zeros(3), np.zeros(2))


@pytest.mark.parametrize("width", [1, 4])
def test_stored_noise_adds_up_about_as_fresh_noise(width):
    random = np.random.default_rng(0)
    totals = [sum(noise.draw(random, (2**14,), width).sum() for _ in range(64)) for _ in range(60)]
    assert 0.5 < np.sqrt(np.mean(np.square(totals)) * 3 / 2**20) / width < 1.4


def test_a_large_block_is_used_again_and_outlives_the_pool():
    with memory.reusing_memory():
        start = (x := np.ones(10**6)).ctypes.data
        del x
        kept, zeros = np.full(10**6 - 5, 2.0), np.zeros(10**6)
        assert kept.ctypes.data == start and not zeros.any()
        assert np._core.multiarray.get_handler_name(kept) == "refgraph_pool"
    kept.resize(3 * 10**6, refcheck=False)
    assert kept.sum() == 2 * (10**6 - 5)
    assert np._core.multiarray.get_handler_name() == "default_allocator"
    assert memory.array_pool.keep_at_most(0) == 0

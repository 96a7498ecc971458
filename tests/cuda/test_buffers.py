"""A store into part of a buffer writes in place, and nothing can tell."""

import pytest

import refgraph
from refgraph.driver import Accelerator, gpus
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.engine.cuda import libraries
from refgraph.graph import BufferType, DeviceRef, Graph, TensorType, ops
from tests.cuda.support import normal
from tests.support import assert_same

GPU = DeviceRef.GPU(0)
# Multiples of 1/64, so that their products add up exactly in any order.
X, ROW = ((64 * x).round() / 64 for x in (normal((400, 8)), normal(8, seed=1)))
TYPES = [
    BufferType(DType.float32, X.shape, GPU),
    TensorType(DType.float32, [8], GPU),
    TensorType(DType.int64, [], DeviceRef.CPU()),
]


def load(forward, engine="cuda"):
    return InferenceSession([Accelerator()], engine=engine).load(Graph("g", forward, TYPES))


def assert_as_on_the_reference(forward, at=2):
    cache, expected = gpus.to_gpu(X, 0), X.copy()
    wanted = InferenceSession().load(Graph("g", forward, TYPES)).execute(expected, ROW, at)
    for found, one in zip(load(forward).execute(cache, ROW, at), wanted, strict=True):
        assert_same(found.to_numpy(), one.to_numpy())
    assert_same(gpus.to_host(cache), expected)


def twice(cache, row, at):
    first = cache[at]
    cache[at] = -first
    cache[1, ::2] = row[:4]
    return (cache[...] @ row)[at + 1]


def test_it_copies_nothing(machine):
    assert_as_on_the_reference(twice)
    assert machine.calls["place"] == 2 and not machine.calls["copy"]


def test_an_earlier_load_keeps_its_elements(device):
    def in_one_segment(cache, row, at):
        old = cache[...]
        cache[at] = row
        cache[1:] = cache[:-1]
        return old, cache[...]

    def across_a_break(cache, row, at):
        old = cache[...]
        places = ops.nonzero(row, "count")
        cache[at] = row
        return old, places

    assert_as_on_the_reference(in_one_segment)
    assert_as_on_the_reference(across_a_break)


def test_the_reference_takes_over_from_what_the_buffer_held(device):
    """The sum overflows on the way, after the store. Then another segment stores again."""

    def forward(cache, row, at):
        cache[at] = cache[at] + row
        loaded = cache[...]
        total = ops.sum(ops.constant([3e38, 3e38, -3e38, -3e38], DType.float32, GPU) + row[:4])
        places = ops.nonzero(row, "count")
        cache[at] = cache[at] * 2
        return loaded, total, places

    assert_as_on_the_reference(forward)
    assert not device or device.calls["download"] > 1


def test_a_run_that_fails_after_its_stores_takes_them_back(device):
    cache = gpus.to_gpu(X, 0)
    with pytest.raises(refgraph.RunError, match="index 400 is out of range"):
        load(twice).execute(cache, ROW, 399)
    assert_same(gpus.to_host(cache), X)


def test_so_does_one_that_is_interrupted(machine, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    cache = gpus.to_gpu(X, 0)
    monkeypatch.setattr(libraries.Blas, "multiply", interrupt)
    with pytest.raises(KeyboardInterrupt):
        load(twice).execute(cache, ROW, 2)
    assert machine.calls["place"] == 2
    assert_same(gpus.to_host(cache), X)


def test_an_input_that_is_part_of_the_buffer_keeps_its_elements(device):
    def forward(cache, row, at):
        cache[at] = -row
        return row + 1

    cache = gpus.to_gpu(X, 0)
    assert_same(load(forward).execute(cache, cache[2], 2)[0].to_numpy(), X[2] + 1)
    assert_same(gpus.to_host(cache)[2], -X[2])


def test_many_stores_in_one_run_keep_no_more_notes_than_a_copy_would_take(machine):
    def forward(cache, row, at):
        for i in range(30):
            cache[i] = row

    assert_as_on_the_reference(forward)
    assert machine.calls["copy"] == 3  # twice when the notes outgrow it, and back at the end
